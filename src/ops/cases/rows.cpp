#include <algorithm>
#include <cmath>

#include "ops/grid.h"

namespace wayra::harness {
namespace {

constexpr float kEpsilon = 1e-5F;

// Rows on either side of a work-group's size and of its square, and more rows than a grid's second axis may have.
void for_each_row_setting(Catalog& cases, int period, const std::function<void(const Setting&)>& visit) {
  for_each_setting(cases, period, visit);
  for (const Shape& shape : {Shape{1025, 2}, {70001, 2}, {2, 70001}}) {
    if (period == 1 || cases.one_in(2)) visit({shape, kPadded, kDense});
  }
}

void norms(Catalog& cases) {
  for (const auto& entry : {std::pair{"RMS_NORM", &rms_norm}, {"NORM", &norm}, {"L2_NORM", &l2_norm}}) {
    const auto function = entry.second;
    for (const Type type : kFloatTypes) {
      for_each_row_setting(cases, type == Type::F32 ? 2 : 13, [&](const Setting& at) {
        const float size = std::array{1e-3F, 1.0F, type == Type::F16 ? 1e3F : 1e6F}[cases.below(3)];
        // A few close values cancel when their mean is taken away.
        const double slack = at.shape[0] < 8 && function == norm ? 50 : 1;
        cases.add(entry.first, fmt::format("{} {}, values of {}", type, at, size), [=](Case& c) {
          const Tensor x = c.random(type, at.shape, at.input, size, size);
          at.check(c, function(x, kEpsilon), std::max(rounding_of(type), slack * kF32Tolerance));
        });
      });
    }
    cases.add(entry.first, "zeros, and values below epsilon", [=](Case& c) {
      c.check("zeros", function(c.random({40, 2}, 0), kEpsilon), kExact);
      c.check("small", function(c.random({40, 2}, 1e-7F), kEpsilon), kF32Tolerance);
    });
  }
  // The mean square less the squared mean cancels to nothing here.
  cases.add("NORM", "far from 0",
            [](Case& c) { c.check("output", norm(c.random({768, 3}, 1, 1000), kEpsilon), 1e-3); });
}

void scaled_norms(Catalog& cases) {
  for (const Shape& shape : {Shape{1, 1}, {75, 3}, {384, 70}, {128, 4, 5}, {5000, 2}, {2560, 1}}) {
    for (const bool centered : {false, true}) {
      for (const bool residual : {false, true}) {
        const std::string name = fmt::format("scaled {}{}", shape, residual ? ", residual" : "");
        cases
            .add(centered ? "NORM" : "RMS_NORM", name,
                 [=](Case& c) {
                   const Tensor x = c.random(shape, 2, 1);
                   Tensor y = (centered ? norm(x, 1e-12F) : rms_norm(x, kEpsilon)) * c.random(shape[0], 0.2F, 1);
                   if (centered) y = y + c.random(shape[0]);
                   c.check("output", residual ? c.random(shape) + y : y, kF32Tolerance);
                 })
            .fused = "Normalize";
      }
    }
  }
}

Tensor whole_numbers(Case& c, Type type, const Setting& at) {
  return c.floats(at.shape, c.whole_numbers(at.shape.elements()), type, at.input);
}

void sums(Catalog& cases) {
  for (const Type type : kFloatTypes) {
    for_each_row_setting(cases, type == Type::F32 ? 3 : 13, [&](const Setting& at) {
      const std::string name = fmt::format("{} {}", type, at);
      cases.add("SUM_ROWS", name, [=](Case& c) { at.check(c, sum_rows(whole_numbers(c, type, at)), kExact); });
      cases.add("MEAN", name,
                [=](Case& c) { at.check(c, mean(c.random(type, at.shape, at.input, 1, 3)), kF32Tolerance); });
    });
  }
}

void running_sums(Catalog& cases) {
  const auto add = [&](const Setting& at) {
    cases.add("CUMSUM", fmt::to_string(at),
              [=](Case& c) { at.check(c, cumsum(whole_numbers(c, Type::F32, at)), kExact); });
  };
  for_each_row_setting(cases, 1, add);
  add({1024 * 1024 + 77, kMisaligned, kDense});
  add({{131072, 3}, kDense, kDense});
  add({{20011, 2}, kTransposed, kSliced});
  cases.add("CUMSUM", "fractions",
            [](Case& c) { c.check("output", cumsum(c.random({3000, 4}, 1, 1)), kF32Tolerance); });
}

// Many are equal, and some are NaN, infinite or -0.
Tensor awkward_keys(Case& c, Type type, const Setting& at) {
  constexpr std::array kSpecial{NAN, -NAN, INFINITY, -INFINITY, 0.0F, -0.0F};
  std::vector<float> keys = c.noise(at.shape.elements(), 30);
  for (float& key : keys) key = c.below(2) == 0 ? std::round(key) : key;
  for (int64_t row = 0; row < at.shape.rows() && !keys.empty(); row += 2) {
    for (const float key : kSpecial) keys[row * at.shape[0] + c.below(static_cast<uint32_t>(at.shape[0]))] = key;
  }
  return c.floats(at.shape, keys, type, at.input);
}

void maxima(Catalog& cases) {
  for (const Type type : kFloatTypes) {
    for_each_row_setting(cases, type == Type::F32 ? 3 : 13, [&](const Setting& at) {
      if (at.shape[0] == 0) return;
      cases.add("ARGMAX", fmt::format("{} {}", type, at),
                [=](Case& c) { at.check(c, argmax(awkward_keys(c, type, at)), kExact); });
    });
  }
  cases.add("ARGMAX", "nothing finite", [](Case& c) {
    c.check("output", argmax(c.floats({3, 3}, {NAN, NAN, NAN, NAN, -INFINITY, -INFINITY, -0.0F, 0, -1})), kExact);
  });
}

void sorts(Catalog& cases) {
  for (const bool falling : {false, true}) {
    const auto add = [&](const Setting& at) {
      cases.add("ARGSORT", fmt::format("{} {}", falling ? "falling" : "rising", at),
                [=](Case& c) { at.check(c, argsort(awkward_keys(c, Type::F32, at), falling), kExact); });
    };
    for_each_setting(cases, 5, add);
    add({falling ? 20011 : 1025, kPadded, kDense});
  }
  const auto add_top = [&](const Setting& at, int64_t k) {
    cases.add("TOP_K", fmt::format("{} of {}", k, at),
              [=](Case& c) { at.check(c, top_k(awkward_keys(c, Type::F32, at), k), kExact); });
  };
  for_each_setting(cases, 5,
                   [&](const Setting& at) { add_top(at, std::min<int64_t>(at.shape[0], 1 + cases.below(20))); });
  add_top({{128, 13}, kDense, kDense}, 8);
  add_top({50257, kDense, kDense}, 40);
  add_top({{9001, 2}, kDense, kDense}, 3000);
}

// The first row is all masked, and the others from some column on or up to it.
Tensor random_mask(Case& c, Type type, const Shape& shape, const View& view) {
  std::vector<float> values = c.noise(shape.elements());
  for (int64_t row = 0; row < shape.rows() && !values.empty(); ++row) {
    const auto begin = values.begin() + row * shape[0];
    const int64_t hidden = row == 0 && shape.rows() > 1 ? shape[0] : c.below(static_cast<uint32_t>(shape[0]));
    std::fill_n(row % 2 == 0 ? begin : begin + shape[0] - hidden, hidden, -INFINITY);
  }
  return c.floats(shape, values, type, view);
}

void softmaxes(Catalog& cases) {
  for_each_row_setting(cases, 3, [&](const Setting& at) {
    cases.add("SOFT_MAX", fmt::to_string(at),
              [=](Case& c) { at.check(c, softmax(c.random(Type::F32, at.shape, at.input, 3), 0.7F), kF32Tolerance); });
  });
  for (const Type type : kFloatTypes) {
    for_each_row_setting(cases, 7, [&](const Setting& at) {
      const Shape shape{at.shape[0], at.shape[1], 1, cases.below(2) == 0 ? 1 : at.shape[3]};
      cases.add("SOFT_MAX", fmt::format("{}, {} mask {}", at, type, shape), [=](Case& c) {
        const Tensor x = c.random(Type::F32, at.shape, at.input, 3);
        at.check(c, softmax(x, 0.7F, random_mask(c, type, shape, at.output)), kF32Tolerance);
      });
    });
  }
  for (const float centre : {-300.0F, 300.0F}) {
    cases.add("SOFT_MAX", fmt::format("scores near {}", centre),
              [=](Case& c) { c.check("output", softmax(c.random({300, 3}, 2, centre)), 1e-4); });
  }
}

}  // namespace

std::vector<Family> row_families() {
  return {{"Norm", norms},    {"ScaledNorm", scaled_norms}, {"Sum", sums},         {"CumSum", running_sums},
          {"Argmax", maxima}, {"Argsort", sorts},           {"Softmax", softmaxes}};
}

}  // namespace wayra::harness
