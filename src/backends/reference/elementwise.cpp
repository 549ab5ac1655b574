#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/reference/ops.h"

namespace wayra::reference {
namespace {

constexpr float kQuickGelu = 1.702F;

float logistic(float x) { return 1 / (1 + std::exp(-x)); }
float hard_logistic(float x) { return std::clamp((x + 3) / 6, 0.0F, 1.0F); }

float combine(op::Binary::Kind kind, float a, float b) {
  using enum op::Binary::Kind;
  constexpr float kLimit = 7;
  if (kind == add) return a + b;
  if (kind == mul) return a * b;
  if (kind == sub) return a - b;
  if (kind == div) return a / b;
  const float gate = std::min(a, kLimit);
  return gate * logistic(kQuickGelu * gate) * (std::clamp(b, -kLimit, kLimit) + 1);
}

float apply(op::Unary op, float x) {
  using enum op::Unary::Kind;
  constexpr float kSqrtTwoOverPi = 0.7978845608F;
  switch (op.kind) {
    case silu:
      return x / (1 + std::exp(-x));
    case gelu:
      return 0.5F * x * (1 + std::tanh(kSqrtTwoOverPi * (x + 0.044715F * x * x * x)));
    case gelu_erf:
      return 0.5F * x * std::erfc(-x / std::numbers::sqrt2_v<float>);
    case tanh:
      return std::tanh(x);
    case gelu_quick:
      return x * logistic(kQuickGelu * x);
    case relu:
      return x < 0 ? 0 : x;
    case leaky_relu:
      return x < 0 ? op.a * x : x;
    case elu:
      return x < 0 ? std::expm1(x) : x;
    case sigmoid:
      return logistic(x);
    case hardsigmoid:
      return hard_logistic(x);
    case hardswish:
      return x * hard_logistic(x);
    case softplus:
      return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x)));
    case exp:
      return std::exp(x);
    case log:
      return std::log(x);
    case sin:
      return std::sin(x);
    case cos:
      return std::cos(x);
    case sqr:
      return x * x;
    case sqrt:
      return std::sqrt(x);
    case abs:
      return std::abs(x);
    case neg:
      return -x;
    case sgn:
      return static_cast<float>((x > 0) - (x < 0));
    case step:
      return x > 0 ? 1 : 0;
    case scale:
      return op.a * x + op.b;
    case clamp:
      return std::clamp(x, op.a, op.b);
    case soft_cap:
      return op.a * std::tanh(x / op.a);
  }
  return NAN;
}

}  // namespace

void run(op::Binary op, const Inputs& in, const Operand& out) {
  const Operand b = broadcast(in[1], out.shape);
  map_rows(in[0], out, [&](Row& row, RowIndex index) {
    const Row other = read_row(b, index);
    for (size_t i = 0; i < row.size(); ++i) row[i] = combine(op.kind, row[i], other[i]);
  });
}

void run(op::Unary op, const Inputs& in, const Operand& out) {
  map_rows(in[0], out, [&](Row& row, RowIndex /*index*/) {
    for (float& x : row) x = apply(op, x);
  });
}

void run(op::Tri op, const Inputs& in, const Operand& out) {
  map_rows(in[0], out, [&](Row& row, RowIndex index) {
    for (int64_t column = 0; column < out.shape[0]; ++column) {
      if (column - index.i1 < op.lowest || column - index.i1 > op.highest) row[column] = 0;
    }
  });
}

}  // namespace wayra::reference
