#include <cmath>

#include "ops/forms.h"
#include "ops/grid.h"

namespace wayra::harness {
namespace {

void products_of_tensors(Catalog& cases) {
  const std::array<std::pair<Shape, Shape>, 6> sizes{{{{67, 19}, {67, 5}},
                                                      {{128, 70, 2}, {128, 1, 6}},
                                                      {{33, 5, 3, 2}, {33, 70, 3, 4}},
                                                      {{1, 17}, {1, 9, 2}},
                                                      {{1000, 1}, {1000, 20}},
                                                      {{96, 130}, {96, 67}}}};
  for (const Type type : kCacheTypes) {
    for (const auto& size : sizes) {
      for (const View& view : plain_views()) {
        if (!cases.one_in(type == Type::F32 ? 2 : 5)) continue;
        const Setting at{size.first, view, cases.below(3) == 0 ? view : kDense};
        cases.add("MUL_MAT", fmt::format("{} {} by {}", type, at, size.second), [=](Case& c) {
          const Tensor a = c.random(type, at.shape_for(type), view);
          const Shape rows{a.shape[0], size.second[1], size.second[2], size.second[3]};
          at.check(c, matmul(a, c.random(Type::F32, rows, view)), tolerance_for(type));
        });
      }
    }
  }
  cases.add("MUL_MAT", "empty rows, and no rows", [](Case& c) {
    const Tensor a = c.random({0, 4});
    c.check("zeros", matmul(a, c.random({0, 3})), kExact);
    const Tensor weight = c.weight(Type::Q8_0, 32, 4);
    c.check("nothing", matmul(weight, c.random({32, 0})), kExact);
  });
}

void products_of_weights_and_views(Catalog& cases) {
  for (const Type type : weight_types()) {
    for (const View& view : {kSliced, kTransposed, kMisaligned, kBroadcast}) {
      if (!cases.one_in(5)) continue;
      cases.add(
          "MUL_MAT", fmt::format("{} weight by {} rows", type, view),
          [=](Case& c) {
            const Tensor weight = c.weight(type, 256, 35);
            c.check("output", matmul(weight, c.random(Type::F32, {256, 5}, view)), tolerance_for(type));
          },
          kPhases[cases.below(2)]);
    }
  }
  for (const Type type : {Type::F32, Type::F16, Type::Q8_0, Type::Q4_K}) {
    for (const int64_t stack : {1, 3}) {
      for (const Setting& at : {Setting{{256, 1, 3}, kDense, kDense}, Setting{{256, 13, 6}, kSwapped, kDense},
                                Setting{{256, 5, stack}, kDense, kTransposed}, Setting{{256, 2, 3}, kSwapped, kSwapped},
                                Setting{{256, 70, 3}, kSwapped, kDense}}) {
        cases.add("MUL_MAT", fmt::format("{} stack of {} by {}", type, stack, at), [=](Case& c) {
          const Tensor weight = c.weight(type, {256, type == Type::Q8_0 ? 35 : 48, stack});
          const Tensor y = matmul(weight, c.random(Type::F32, at.shape, at.input));
          if (stack == 1 && at.shape[2] > 1) return c.check("output", y, tolerance_for(type));
          at.check(c, y, tolerance_for(type));
        });
      }
    }
  }
}

void add_expert_product(Catalog& cases, Type type, int64_t tokens, bool loaded) {
  constexpr int64_t kUsed = 3;
  constexpr uint32_t kExperts = 5;
  const int64_t inputs = cases.below(2) == 0 ? 1 : kUsed;
  const int64_t rows = cases.below(3) == 0 ? 41 : 48;
  const View view = cases.below(3) == 0 ? kSliced : kDense;
  const std::string name =
      fmt::format("{} {}, {} rows [{}, {}]", type, loaded ? "weight" : "tensor", view, inputs, tokens);
  cases.add(
      "MUL_MAT_ID", name,
      [=](Case& c) {
        const Shape shape{512 - type_info(type).block, rows, kExperts};
        const Tensor experts = loaded ? c.weight(type, shape) : c.random(type, shape, view);
        std::vector<int32_t> ids(kUsed * tokens);
        for (int32_t& id : ids) id = static_cast<int32_t>(c.below(kExperts));
        if (tokens > 1) ids[1] = tokens % 2 == 0 ? -1 : static_cast<int32_t>(kExperts);
        const Tensor x = c.random(Type::F32, {shape[0], inputs, tokens}, view);
        c.check("output", expert_matmul(experts, x, c.integers({kUsed, tokens}, ids, view)), tolerance_for(type));
      },
      tokens < 13 ? Phase::decode : Phase::prefill);
}

void expert_products(Catalog& cases) {
  for (const Type type : weight_types()) {
    for (const auto& [phase, tokens] : kBatches) {
      if (phase == (tokens < 13 ? Phase::decode : Phase::prefill) && cases.one_in(5))
        add_expert_product(cases, type, tokens, true);
    }
  }
  for (const Type type : kCacheTypes) {
    for (const int tokens : {1, 13}) add_expert_product(cases, type, tokens, false);
  }
}

void add_experts(Catalog& cases, const ExpertsForm& form, Batch batch) {
  cases
      .add(
          "MUL_MAT_ID", fmt::format("{} tokens, {}", batch.tokens, form.describe()),
          [=](Case& c) { c.check("output", form.apply(c, c.random({form.width, batch.tokens})), form.tolerance()); },
          batch.phase)
      .fused = "Experts";
}

void experts_of_each_format(Catalog& cases) {
  for (const Type type : weight_types()) {
    for (const Batch batch : kBatches) {
      if (cases.one_in(type == Type::Q4_K || type == Type::MXFP4 ? 1 : 7))
        add_experts(cases, {.up = type, .down = type}, batch);
    }
  }
}

void experts_of_each_form(Catalog& cases) {
  using enum ExpertsForm::Routing;
  const std::vector<ExpertsForm> forms{
      {.up = Type::F32, .down = Type::F32, .width = 75, .hidden = 50},
      {.up = Type::Q4_K, .down = Type::Q6_K, .experts = 16, .used = 8, .residual = false},
      {.up = Type::MXFP4,
       .down = Type::MXFP4,
       .width = 160,
       .hidden = 96,
       .used = 4,
       .gating = std::nullopt,
       .bias = true},
      {.up = Type::Q8_0, .down = Type::Q5_0, .width = 64, .hidden = 32, .experts = 130, .used = 10},
      {.up = Type::Q4_0,
       .down = Type::Q4_0,
       .routing = given,
       .prologue = Prologue::none,
       .gating = op::Unary::Kind::gelu},
      {.up = Type::F16, .down = Type::BF16, .used = 1, .routing = given, .prologue = Prologue::centered, .bias = true},
      {.up = Type::Q8_0, .down = Type::Q8_0, .routing = lopsided},
  };
  for (const ExpertsForm& form : forms) {
    for (const Batch batch : kBatches) {
      if (batch.tokens == 1 || cases.one_in(3)) add_experts(cases, form, batch);
    }
  }
  if (!cases.coverage.full) return;
  ExpertsForm many{.up = Type::Q8_0, .down = Type::Q4_0, .width = 288, .hidden = 128, .experts = 256, .used = 8};
  for (const int tokens : {1, 40}) add_experts(cases, many, {Phase::decode, tokens});
  // More tiles than a GPU has multiprocessors. Among so many tokens, a router's rounding would decide some near ties.
  many.routing = given;
  add_experts(cases, many, {Phase::prefill, 900});
}

void triangular_solves(Catalog& cases) {
  for (const Shape& shape : {Shape{1, 1}, {5, 7, 3, 2}, {64, 64, 2}, {300, 33}, {3, 130}, {0, 4}}) {
    for (const View& view : {kDense, kSliced, kTransposed}) {
      const Setting at{shape, view, view};
      cases.add("SOLVE_TRI", fmt::to_string(at), [=](Case& c) {
        const int64_t n = shape[1];
        const Shape square{n, n, shape[2], shape[3]};
        std::vector<float> l = c.noise(square.elements(), 0.5F / std::sqrt(static_cast<float>(n)));
        for (int64_t i = 0; i < square.elements(); ++i) {
          if (i % n >= i / n % n) l[i] += i % n == i / n % n ? 2 : NAN;
        }
        const Tensor matrix = c.floats(square, l, Type::F32, view);
        at.check(c, solve_tri(matrix, c.random(Type::F32, shape, view)), kF32Tolerance);
      });
    }
  }
}

}  // namespace

std::vector<Family> product_families() {
  return {{"MatMulOfTensors", products_of_tensors},    {"MatMulOfViews", products_of_weights_and_views},
          {"ExpertMatMul", expert_products},           {"ExpertsOfEachFormat", experts_of_each_format},
          {"ExpertsOfEachForm", experts_of_each_form}, {"SolveTri", triangular_solves}};
}

}  // namespace wayra::harness
