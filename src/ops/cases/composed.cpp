#include "wayra/composed.h"

#include "ops/grid.h"

namespace wayra::harness {
namespace {

// Its result may be a view.
void add(Catalog& cases, const char* op, Type type, double tolerance, Tensor (*function)(const Tensor&)) {
  for_each_setting(cases, 13, [&](const Setting& at) {
    cases.add(op, fmt::format("{} {}", type, at), [=](Case& c) {
      const Tensor y = function(c.random(type, at.shape, at.input, 1, 1));
      c.check("output", cast(y, y.type), tolerance);
    });
  });
}

template <op::Unary::Kind kActivation>
Tensor gate_halves(const Tensor& x) {
  return glu(kActivation, slice(x, 0, 0, x.shape[0] / 2 * 2));
}

void compositions(Catalog& cases) {
  for (const Type type : {Type::F32, Type::I32}) {
    add(cases, "PAD", type, kExact, [](const Tensor& x) { return pad(x, {2, 0, 1, 0}, {1, 3, 0, 0}); });
  }
  for (const Type type : {Type::F32, Type::F16}) {
    const double rounding = rounding_of(type);
    add(cases, "ACC", type, kExact, [](const Tensor& x) {
      const Tensor wide = concat(x, x, 0);
      return acc(wide, x, {2, wide.strides[1], wide.strides[2], wide.strides[3]}, x.shape.elements() > 0 ? 1 : 0);
    });
    add(cases, "SUM", type, kF32Tolerance, sum);
    add(cases, "GROUP_NORM", type, rounding, [](const Tensor& x) { return group_norm(x, 2 - x.shape[2] % 2, 1e-5F); });
    add(cases, "SWIGLU", type, 2 * rounding, gate_halves<op::Unary::Kind::silu>);
    add(cases, "GEGLU", type, 2 * rounding, gate_halves<op::Unary::Kind::gelu>);
    add(cases, "REGLU", type, kExact, gate_halves<op::Unary::Kind::relu>);
  }
}

void attention_without_pages(Catalog& cases) {
  for (const Type type : {Type::F32, Type::F16, Type::Q8_0}) {
    // Head size, keys, batch and queries.
    for (const Shape& sizes : {Shape{256, 1025, 1, 2}, {64, 128, 1, 40}, {32, 70, 3, 9}, {32, 5, 2, 11}}) {
      const auto name = fmt::format("unpaged, swapped {} keys [{}, {}], {} x {} queries", type, sizes[0], sizes[1],
                                    sizes[2], sizes[3]);
      cases.add("FLASH_ATTN_EXT", name, [=](Case& c) {
        const Tensor q = c.random({sizes[0], sizes[3], 4, sizes[2]}, 2);
        const Tensor k = c.random(type, {sizes[0], sizes[1], 2, sizes[2]}, kSwapped);
        const Tensor v = c.random(type, k.shape, kSwapped);
        const bool causal = sizes[3] <= sizes[1];
        const Tensor y =
            attention(q, k, v, {.causal = causal, .window = sizes[1] == 70 ? 30 : 0, .sinks = c.random(4)});
        c.check("output", cast(y, Type::F32), tolerance_for(type));
      });
    }
  }
}

}  // namespace

std::vector<Family> composed_families() {
  return {{"Composed", compositions}, {"AttentionWithoutPages", attention_without_pages}};
}

}  // namespace wayra::harness
