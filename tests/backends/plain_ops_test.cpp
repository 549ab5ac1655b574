#include <bit>
#include <cmath>
#include <numeric>

#include "backends/backend_test.h"
#include "graph/sampling.h"

namespace wayra::harness {
namespace {

constexpr std::array kFloatTypes{Type::F32, Type::F16, Type::BF16};
constexpr std::array kShapes{Shape{1}, Shape{37, 5, 3, 2}, Shape{64, 9, 4}, Shape{4099, 3}};

enum class View : uint8_t { dense, sliced, permuted };
constexpr std::array kViews{View::dense, View::sliced, View::permuted};

const char* format_as(View view) { return std::array{"dense", "sliced", "permuted"}[static_cast<size_t>(view)]; }

// A view of `shape` into what `make(stored shape)` returns.
Tensor view_of(View view, const Shape& shape, const std::function<Tensor(const Shape&)>& make) {
  if (view == View::dense) return make(shape);
  if (view == View::permuted) return permute(make({shape[1], shape[2], shape[0], shape[3]}), {2, 0, 1, 3});
  return slice(slice(make({shape[0] + 3, shape[1] + 2, shape[2], shape[3]}), 0, 1, shape[0]), 1, 2, shape[1]);
}

Tensor random_view(Case& c, View view, const Shape& shape, float scale = 1, float mean = 0) {
  return view_of(view, shape, [&](const Shape& stored) { return c.random(stored, scale, mean); });
}

// Beyond 2^24, where a trip through f32 would show.
Tensor large_integers(Case& c, View view, const Shape& shape) {
  return view_of(view, shape, [&](const Shape& stored) {
    std::vector<int32_t> values(stored.elements());
    for (int32_t& value : values) value = static_cast<int32_t>(c.below(UINT32_MAX));
    return c.integers(stored, values);
  });
}

void for_each_layout(const std::function<void(const std::string&, View, const Shape&)>& visit) {
  for (const Shape& shape : kShapes) {
    for (const View view : kViews) visit(fmt::format("{} {}", view, shape), view, shape);
  }
}

TEST_P(Backends, Copy) {
  for_each_layout([&](const std::string& layout, View view, const Shape& shape) {
    compare("copy of " + layout, [&](Case& c) {
      c.check("I32", cast(large_integers(c, view, shape), Type::I32), kExact);
      for (const Type from : kFloatTypes) {
        const auto make = [&](const Shape& stored) { return c.floats(stored, c.noise(stored.elements(), 100), from); };
        const Tensor x = view_of(view, shape, make);
        for (const Type to : kFloatTypes) c.check(fmt::format("{} to {}", from, to), cast(x, to), kExact);
      }
    });
  });
}

TEST_P(Backends, CopyIntoView) {
  for_each_layout([&](const std::string& layout, View view, const Shape& shape) {
    compare("copy into " + layout, [&](Case& c) {
      const auto make = [&](const Shape& stored) {
        const Tensor whole = c.poisoned(Type::F32, stored);
        c.check("destination", whole, kExact);
        return whole;
      };
      const Tensor destination = view_of(view, shape, make);
      c.graph().add(op::Copy{}, {c.random(shape)}, destination);
    });
  });
}

TEST_P(Backends, CopyOfSpecialValues) {
  compare("copy of special values", [](Case& c) {
    const Tensor x = c.floats(8, {NAN, INFINITY, -INFINITY, 1e6F, 65519, 1e-7F, 1.00048828125F, 1.00390625F});
    for (const Type to : kFloatTypes) c.check(fmt::format("to {}", to), cast(x, to), kExact);
  });
}

TEST_P(Backends, Binary) {
  for_each_layout([&](const std::string& layout, View view, const Shape& shape) {
    compare("add and mul of " + layout, [&](Case& c) {
      const Tensor a = random_view(c, view, shape);
      for (const Shape& other : {shape, Shape{shape[0]}, Shape{1, shape[1], 1, shape[3]}, Shape{1}}) {
        const Tensor b = random_view(c, view, other);
        c.check(fmt::format("sum with {}", other), a + b, kExact);
        c.check(fmt::format("product with {}", other), a * b, kExact);
      }
    });
  });
}

TEST_P(Backends, Unary) {
  for_each_layout([&](const std::string& layout, View view, const Shape& shape) {
    compare("activations of " + layout, [&](Case& c) {
      const Tensor x = random_view(c, view, shape, shape[0] == 1 ? 0.3F : 3);
      c.check("silu", silu(x), kF32Tolerance);
      c.check("gelu", gelu(x), kF32Tolerance);
      c.check("gelu_erf", gelu_erf(x), kF32Tolerance);
      c.check("tanh", tanh(x), kF32Tolerance);
    });
  });
  for (const float extreme : {100.0F, 1e6F, 1e20F}) {
    compare(fmt::format("activations of {}", extreme), [&](Case& c) {
      const Tensor x = c.floats(4, {extreme, -extreme, 0, NAN});
      c.check("silu", silu(x), kF32Tolerance);
      c.check("gelu", gelu(x), kF32Tolerance);
      c.check("gelu_erf", gelu_erf(x), kF32Tolerance);
      c.check("tanh", tanh(x), kF32Tolerance);
    });
  }
}

TEST_P(Backends, ScaledNormAlone) {
  for (const Shape& shape : {Shape{1, 1}, {75, 3}, {384, 70}, {128, 4, 5}, {5000, 2}}) {
    compare_fused(fmt::format("scaled norms of {}", shape), Phase::prefill, [&](Case& c) {
      const Tensor x = c.random(shape, 2, 1);
      c.check("rms", rms_norm(x, 1e-5F) * c.random(shape[0], 0.2F, 1), kF32Tolerance);
      const Tensor scaled = norm(x, 1e-12F) * c.random(shape[0], 0.2F, 1);
      c.check("centered", scaled + c.random(shape[0]), kF32Tolerance);
    });
  }
}

TEST_P(Backends, Norm) {
  for_each_layout([&](const std::string& layout, View view, const Shape& shape) {
    compare("norms of " + layout, [&](Case& c) {
      for (const float scale : {1e-3F, 1.0F, 1e6F}) {
        const Tensor x = random_view(c, view, shape, scale, 2 * scale);
        c.check(fmt::format("rms norm at scale {}", scale), rms_norm(x, 1e-5F), kF32Tolerance);
        c.check(fmt::format("norm at scale {}", scale), norm(x, 1e-5F), kF32Tolerance);
      }
    });
  });
  // The mean square less the squared mean cancels to nothing here.
  compare("norm far from 0", [](Case& c) { c.check("norm", norm(c.random({768, 3}, 1, 1000), 1e-5F), 1e-3); });
}

TEST_P(Backends, MatMulOfViews) {
  for (const View view : kViews) {
    for (const Phase phase : kPhases) {
      compare(fmt::format("{} matmul", view), phase, [&](Case& c) {
        const Tensor a = random_view(c, view, {67, 19});
        c.check("F32 matrix", matmul(a, random_view(c, view, {67, 5})), kF32Tolerance);
        for (const Type type : kWeightTypes) {
          const Tensor weight = c.weight(type, 256, 35);
          c.check(fmt::format("{} weight", type), matmul(weight, random_view(c, view, {256, 5})), tolerance_for(type));
        }
      });
    }
  }
}

TEST_P(Backends, GetRowsOfWeights) {
  for (const Type type : kWeightTypes) {
    for (const int64_t blocks : {1, 3, 67}) {
      const int64_t length = blocks * type_info(type).block;
      compare(fmt::format("rows of {} [{}, 77]", type, length), [&](Case& c) {
        const Tensor table = c.weight(type, length, 77);
        std::vector<int32_t> ids(77);
        std::iota(ids.rbegin(), ids.rend(), 0);
        ids.insert(ids.end(), {-1, 77, 5, 5, INT32_MAX, INT32_MIN});
        // Loading loses nothing, so only a fused multiply-add can differ.
        c.check("many", get_rows(table, c.integers(ids)), 1e-6);
        c.check("one", get_rows(table, c.integers({76})), 1e-6);
      });
    }
  }
}

TEST_P(Backends, GetRowsOfTensors) {
  for (const View view : kViews) {
    for (const int64_t length : {1, 37, 4096}) {
      compare(fmt::format("rows of {} [{}, 9]", view, length), [&](Case& c) {
        const Tensor pairs = c.integers({2, 6}, {0, 8, 0, 0, 0, -1, 0, 3, 0, 9, 0, 3});
        const Tensor ids = permute(slice(pairs, 0, 1, 1), {1, 0, 2, 3});
        c.check("F32", get_rows(random_view(c, view, {length, 9}), ids), kExact);
        c.check("I32", get_rows(large_integers(c, view, {length, 9}), ids), kExact);
      });
    }
  }
}

TEST_P(Backends, Rope) {
  for (const View view : kViews) {
    for (const int64_t pairs : {40, 13}) {
      compare(fmt::format("rope of {} pairs in {} heads of 80", pairs, view), [&](Case& c) {
        const Tensor x = random_view(c, view, {80, 3, 5});
        const Tensor positions = c.integers({0, 1, 77, 4095, 131071});
        const Tensor frequencies = c.random(pairs, 0.15F, 0.5F);
        c.check("adjacent", rope(x, positions, frequencies, {op::Rope::Pairing::adjacent, 1}), kF32Tolerance);
        c.check("halves", rope(x, positions, frequencies, {op::Rope::Pairing::halves, 1.14F}), kF32Tolerance);
      });
    }
  }
}

TEST_P(Backends, CacheAppend) {
  for (const Type type : {Type::F16, Type::F32}) {
    for (const View view : kViews) {
      compare(fmt::format("append of {} heads to {}", view, type), [&](Case& c) {
        const Tensor x = random_view(c, view, {80, 3, 5}, 4e4F);  // some beyond F16's range
        const Tensor cache = c.poisoned(type, {80, kPageTokens, 3, 3});
        c.check("cache", cache_append(cache, x, c.integers({191, 0, 63, 64, 100})), kExact);
      });
    }
    compare(fmt::format("append of special values to {}", type), [&](Case& c) {
      const Tensor cache = c.floats({4, kPageTokens}, std::vector<float>(size_t{4} * kPageTokens), type);
      c.check("cache", cache_append(cache, c.floats(4, {NAN, INFINITY, -1e30F, 1e-7F}), c.integers({9})), kExact);
    });
  }
}

TEST_P(Backends, Mask) {
  for (const int64_t vocabulary : {1, 32, 70, 32001, 128256}) {
    for (const View view : kViews) {
      compare(fmt::format("masking {} {} logits", vocabulary, view), Phase::decode, [&](Case& c) {
        const Tensor masks = large_integers(c, view, {ceil_div<int64_t>(vocabulary, op::Mask::kBits), 3});
        c.check("rows", mask(random_view(c, view, {vocabulary, 5}), masks, c.integers({2, -1, 0, 3, 2})), kExact);
        c.check("one row", mask(c.random(vocabulary), slice(masks, 1, 1, 1), c.integers(std::vector{0})), kExact);
      });
    }
  }
}

Tensor sample_with(Case& c, const Tensor& logits, const std::vector<SampleSettings>& settings) {
  std::vector<int32_t> words;
  for (const SampleSettings& row : settings) {
    for (const int32_t word : std::bit_cast<std::array<int32_t, kSampleSettingsWords>>(row)) words.push_back(word);
  }
  return sample(logits, c.integers({kSampleSettingsWords, std::ssize(settings)}, words));
}

const std::vector<SampleSettings> kSettings{
    {1, 1, 0, 0, 0.5F},  {40, 0.95F, 0.05F, 0.8F, 0.37F}, {128, 1, 0, 5, 0.9991F}, {128, 1, 0, 1, 0.613F},
    {2, 1, 0, 2, 0.93F}, {100, 0.513F, 0, 1, 0.871F},     {7, 1, 0.6F, 3, 0.777F}, {33, 1, 0, 1, 0},
};

TEST_P(Backends, Sample) {
  const auto rows = std::ssize(kSettings);
  for (const int64_t vocabulary : {1, 5, 129, 1000, 32001, 151936}) {
    compare(fmt::format("sampling from {}", vocabulary), Phase::decode, [&](Case& c) {
      std::vector<float> logits = c.noise(vocabulary * rows, 3);
      const auto draw = [&](const char* name) {
        c.check(name, sample_with(c, c.floats({vocabulary, rows}, logits), kSettings), kExact);
      };
      draw("random");
      for (float& logit : logits) logit = std::round(logit) - 20;
      draw("ties, all below 0");
      for (size_t i = 0; i < logits.size(); ++i) logits[i] = i % 3 == 0 ? -0.0F : 0.0F;
      draw("zeros of both signs");
      for (size_t i = 0; i < logits.size(); ++i) logits[i] = 1e-3F * static_cast<float>(i % vocabulary);
      draw("rising, so the best are neighbours");
      for (size_t i = 0; i < logits.size(); ++i) logits[i] = i % vocabulary % 9973 == 3 ? 1 : -INFINITY;
      draw("nearly all masked");
    });
  }
}

TEST_P(Backends, SampleOfOneRowAndOfViews) {
  for (const SampleSettings& settings : kSettings) {
    compare(fmt::format("one row, top-k {}", settings.top_k), Phase::decode,
            [&](Case& c) { c.check("id", sample_with(c, c.random(128256, 3), {settings}), kExact); });
  }
  for (const View view : kViews) {
    compare(fmt::format("sampling from {} logits", view), [&](Case& c) {
      c.check("ids", sample_with(c, random_view(c, view, {3001, std::ssize(kSettings)}, 3), kSettings), kExact);
    });
  }
}

TEST_P(Backends, SampleOfInvalidLogits) {
  constexpr int64_t kVocabulary = 151936;
  for (const SampleSettings& settings : {kSettings[0], kSettings[1]}) {
    compare(fmt::format("invalid logits, top-k {}", settings.top_k), Phase::decode, [&](Case& c) {
      std::vector<float> logits = c.noise(kVocabulary * 6, 3);
      logits[0] = NAN;
      logits[2 * kVocabulary - 1] = -NAN;
      logits[2 * kVocabulary + 70001] = INFINITY;
      std::fill_n(&logits[3 * kVocabulary], kVocabulary, -INFINITY);
      logits[4 * kVocabulary + 5] = -INFINITY;  // this row and the last are valid
      c.check("ids", sample_with(c, c.floats({kVocabulary, 6}, logits), std::vector(6, settings)), kExact);
    });
  }
}

}  // namespace
}  // namespace wayra::harness
