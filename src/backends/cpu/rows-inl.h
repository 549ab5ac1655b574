// Loops over dense rows of any length, and functions of a vector.
#if defined(WAYRA_CPU_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WAYRA_CPU_ROWS_INL_H
#undef WAYRA_CPU_ROWS_INL_H
#else
#define WAYRA_CPU_ROWS_INL_H
#endif

#include <cmath>

#include "backends/cpu/vectors-inl.h"
#include "wayra/ops.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {

// A vector's worth of a row, or what is left at its end. Missing lanes read as zero.
template <bool kWhole>
struct Part {
  int64_t first;
  size_t count;

  HWY_INLINE Floats load(const float* row) const {
    return kWhole ? hn::LoadU(kF32, row + first) : hn::LoadN(kF32, row + first, count);
  }

  HWY_INLINE Floats clear_missing(Floats values) const {
    return kWhole ? values : hn::IfThenElseZero(hn::FirstN(kF32, count), values);
  }

  template <class Vector, class Element>
  HWY_INLINE void store(Vector values, Element* row) const {
    const hn::DFromV<Vector> tag;
    kWhole ? hn::StoreU(values, tag, row + first) : hn::StoreN(values, tag, row + first, count);
  }
};

template <class Body>
HWY_INLINE void for_each_part(int64_t count, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) body(Part<true>{first, kLanes});
  if (first < count) body(Part<false>{first, static_cast<size_t>(count - first)});
}

// Calls add(part, sum), which returns the new sum, on four sums in turn so that their additions overlap.
template <class Add>
HWY_INLINE float sum_parts(int64_t count, const Add& add) {
  Floats sums[4] = {hn::Zero(kF32), hn::Zero(kF32), hn::Zero(kF32), hn::Zero(kF32)};
  int64_t first = 0;
  while (first + 4 * kLanes <= count) {
    WAYRA_UNROLL for (Floats& sum : sums) {
      sum = add(Part<true>{first, kLanes}, sum);
      first += kLanes;
    }
  }
  for (; first < count; first += kLanes) {
    sums[0] = add(Part<false>{first, static_cast<size_t>(std::min<int64_t>(kLanes, count - first))}, sums[0]);
  }
  return hn::ReduceSum(kF32, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

HWY_INLINE float sum_squares(const float* x, int64_t count, float mean = 0) {
  return sum_parts(count, [=](auto part, Floats sum) HWY_ATTR {
    const Floats value = part.clear_missing(hn::Sub(part.load(x), hn::Set(kF32, mean)));
    return hn::MulAdd(value, value, sum);
  });
}

// The norm of x is (x - mean) * scale.
struct Moments {
  float mean, scale;
};

HWY_INLINE Moments moments(const op::Norm& norm, const float* x, int64_t count) {
  const auto size = static_cast<float>(count);
  const auto add = [x](auto part, Floats sum) HWY_ATTR { return hn::Add(sum, part.load(x)); };
  const float mean = norm.centered ? sum_parts(count, add) / size : 0;
  return {mean, 1 / std::sqrt(sum_squares(x, count, mean) / size + norm.epsilon)};
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats one = hn::Set(kF32, 1);
  const Floats small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfNegativeThenElse(x, small, one), hn::Add(one, small));
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats one = hn::Set(kF32, 1);
  const Floats small = exp_of_negative(hn::Mul(hn::Abs(x), hn::Set(kF32, -2)));
  const Floats far = hn::CopySign(hn::Div(hn::Sub(one, small), hn::Add(one, small)), x);
  // Near 0 that difference cancels, and the series converges fast.
  const Floats square = hn::Mul(x, x);
  Floats series = hn::Set(kF32, 62.0F / 2835);
  WAYRA_UNROLL for (const float term : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) {
    series = hn::MulAdd(series, square, hn::Set(kF32, term));
  }
  return hn::IfThenElse(hn::Lt(square, hn::Set(kF32, 0.09F)), hn::Mul(x, series), far);
}

// These keep NaN.
HWY_INLINE Floats at_most(Floats x, Floats limit) { return hn::IfThenElse(hn::Gt(x, limit), limit, x); }
HWY_INLINE Floats saturate(Floats x, Floats limit) { return hn::CopySignToAbs(at_most(hn::Abs(x), limit), x); }

HWY_INLINE Floats clamped_swiglu(Floats a, Floats b) {
  const Floats limit = hn::Set(kF32, 7);
  const Floats gate = at_most(a, limit);
  const Floats up = hn::Add(saturate(b, limit), hn::Set(kF32, 1));
  return hn::Mul(hn::Mul(gate, sigmoid(hn::Mul(gate, hn::Set(kF32, 1.702F)))), up);
}

// The normal distribution's, within 1e-7, by formula 26.2.17 of Abramowitz and Stegun.
HWY_INLINE Floats normal_cdf(Floats x) {
  const Floats one = hn::Set(kF32, 1);
  const Floats t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(kF32, 0.2316419F), one));
  Floats series = hn::Zero(kF32);
  WAYRA_UNROLL for (const float term : {1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F}) {
    series = hn::MulAdd(series, t, hn::Set(kF32, term * 0.3989422804F));
  }
  const Floats tail = hn::Mul(hn::Mul(series, t), exp_of_negative(hn::Mul(hn::Mul(x, x), hn::Set(kF32, -0.5F))));
  return hn::IfNegativeThenElse(x, tail, hn::Sub(one, tail));
}

// For silu, gelu, gelu_erf and tanh. 0.5 (1 + tanh(u)) is sigmoid(2u).
HWY_INLINE Floats activate(op::Unary::Kind kind, Floats x) {
  if (kind == op::Unary::Kind::gelu_erf) return hn::Mul(x, normal_cdf(x));
  if (kind == op::Unary::Kind::tanh) return tanh(x);
  constexpr float kLinear = 2 * 0.7978845608F;
  Floats argument = x;
  if (kind == op::Unary::Kind::gelu) {
    argument = hn::Mul(x, hn::MulAdd(hn::Mul(x, x), hn::Set(kF32, kLinear * 0.044715F), hn::Set(kF32, kLinear)));
  }
  return hn::Mul(x, sigmoid(argument));
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
