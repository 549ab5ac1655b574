#include <cmath>

#include "ops/grid.h"

namespace wayra::harness {
namespace {

using BinaryKind = op::Binary::Kind;
using UnaryKind = op::Unary::Kind;

void add_binary(Catalog& cases, BinaryKind kind, Type type, const Setting& at) {
  Shape other = at.shape;
  const uint32_t broadcast_axes = cases.below(2) == 0 ? 0 : cases.below(1 << kMaxDims);
  for (int axis = 0; axis < kMaxDims; ++axis) other[axis] = (broadcast_axes >> axis & 1) != 0 ? 1 : other[axis];
  const Type other_type = cases.below(3) == 0 ? kFloatTypes[cases.below(3)] : type;
  const bool rounds_once = kind != BinaryKind::div && kind != BinaryKind::clamped_swiglu;
  cases.add(op_name(op::Binary{kind}), fmt::format("{} {} with {} {}", type, at, other_type, other), [=](Case& c) {
    const Tensor a = c.random(type, at.shape, at.input, 4);
    const Tensor b = c.random(other_type, other, at.input, 4, kind == BinaryKind::div ? 13 : 0);
    at.check(c, binary(kind, a, b), rounds_once ? kExact : rounding_of(type));
  });
}

void binaries(Catalog& cases) {
  for (const BinaryKind kind :
       {BinaryKind::add, BinaryKind::mul, BinaryKind::sub, BinaryKind::div, BinaryKind::clamped_swiglu}) {
    for (const Type type : kFloatTypes) {
      const int period = kind == BinaryKind::add && type == Type::F32 ? 1 : 11;
      for_each_setting(cases, period, [&](const Setting& at) { add_binary(cases, kind, type, at); });
    }
  }
  cases.add("SUB", "a column less a row", [](Case& c) {
    const Tensor column = c.random({1, 33, 2});
    c.check("output", column - c.random(70), kExact);
  });
  cases.add("ADD", "its own transpose, in place", [](Case& c) {
    const Tensor x = c.random({45, 45});
    c.check("output", copy(x + permute(x, {1, 0, 2, 3}), x), kExact);
  });
}

void for_each_unary(const std::function<void(op::Unary)>& visit) {
  for (int number = 0; number <= static_cast<int>(UnaryKind::soft_cap); ++number) {
    const auto kind = static_cast<UnaryKind>(number);
    const bool has_parameters = kind == UnaryKind::leaky_relu || kind >= UnaryKind::scale;
    visit(has_parameters ? op::Unary{kind, 0.7F, 2.3F} : op::Unary{kind});
  }
}

void unaries(Catalog& cases) {
  for_each_unary([&](op::Unary op) {
    const bool positive = op.kind == UnaryKind::log || op.kind == UnaryKind::sqrt;
    for (const Type type : kFloatTypes) {
      for_each_setting(cases, op.kind == UnaryKind::silu ? 3 : 23, [&](const Setting& at) {
        cases.add(op_name(op), fmt::format("{} {}", type, at), [=](Case& c) {
          // A few values may all lie in a tail, where only the absolute error is small.
          const float spread = at.shape.elements() < 16 ? 0.3F : 3;
          at.check(c, unary(op, c.random(type, at.shape, at.input, spread, positive ? 9.1F : 0)), rounding_of(type));
        });
      });
    }
  });
}

// No exponential on the way may overflow into NaN.
void unaries_of_extremes(Catalog& cases) {
  for_each_unary([&](op::Unary op) {
    if (op.kind == UnaryKind::sin || op.kind == UnaryKind::cos) return;
    cases.add(op_name(op), "extreme values", [=](Case& c) {
      const bool positive = op.kind == UnaryKind::log || op.kind == UnaryKind::sqrt;
      for (const float extreme : {100.0F, 1e6F, 1e20F}) {
        const Tensor x = c.floats(4, {extreme, positive ? 1 : -extreme, 0, op.kind <= UnaryKind::tanh ? NAN : 1});
        c.check(fmt::format("at {}", extreme), unary(op, x), kF32Tolerance);
      }
    });
  });
}

void triangles(Catalog& cases) {
  constexpr std::array kBands{op::Tri{INT64_MIN, 0}, op::Tri{INT64_MIN, -1}, op::Tri{0, INT64_MAX},
                              op::Tri{1, INT64_MAX}, op::Tri{-2, 3}};
  for_each_setting(cases, 3, [&](const Setting& at) {
    const size_t band = cases.recipes.size() % kBands.size();
    const op::Tri op = kBands[band];
    cases.add("TRI", fmt::format("{} from {} to {}", at, op.lowest, op.highest),
              [=](Case& c) { at.check(c, tri(c.random(Type::F32, at.shape, at.input), op), kExact); });
  });
  cases.add("TRI", "NaN outside the band",
            [](Case& c) { c.check("output", tri(c.floats({2, 2}, {1, NAN, 2, 3}), {-1, 0}), kExact); });
}

void rotations(Catalog& cases) {
  for (const View& view : {kDense, kSliced, kSwapped, kPermuted}) {
    for (const op::Rope op : {op::Rope{op::Rope::Pairing::adjacent, 1}, op::Rope{op::Rope::Pairing::halves, 1.14F}}) {
      const char* pairing = op.pairing == op::Rope::Pairing::halves ? "halves" : "adjacent";
      for (const int64_t pairs : {40, 13}) {
        const Setting at{{80, 3, 5}, view, pairs == 13 ? view : kDense};
        cases.add("ROPE", fmt::format("{} {} pairs of {}", pairs, pairing, at), [=](Case& c) {
          const Tensor x = c.random(Type::F32, at.shape, view);
          const Tensor positions = c.integers({0, 1, 77, 4095, 131071});
          at.check(c, rope(x, positions, c.random(pairs, 0.15F, 0.5F), op), kF32Tolerance);
        });
      }
      cases.add("ROPE", fmt::format("{} pairs on three axes, {}", pairing, view), [=](Case& c) {
        const Tensor x = c.random(Type::F32, {20, 3, 2}, view);
        const Tensor positions = c.integers({2, 3}, {5, 900, 17, -4, 300, 2}, view);
        const Tensor axes = c.integers({0, 1, 2, 2, 1, 0, 3, -1, 2});
        c.check("output", rope(x, positions, c.random(9, 0.15F, 0.5F), op, axes), kF32Tolerance);
      });
    }
  }
}

}  // namespace

std::vector<Family> elementwise_families() {
  return {{"Binary", binaries},
          {"Unary", unaries},
          {"UnaryOfExtremes", unaries_of_extremes},
          {"Tri", triangles},
          {"Rope", rotations}};
}

}  // namespace wayra::harness
