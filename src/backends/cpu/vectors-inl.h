// Vector types and helpers of all kernels. Highway compiles this once for each instruction set.
#if defined(WAYRA_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WAYRA_CPU_VECTORS_INL_H
#undef WAYRA_CPU_VECTORS_INL_H
#else
#define WAYRA_CPU_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <numbers>

// For loops over arrays of vectors, which stay in registers only if every index is a constant.
#define WAYRA_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kF32;
constexpr hn::ScalableTag<int32_t> kI32;
constexpr hn::ScalableTag<int16_t> kI16;
constexpr hn::ScalableTag<int8_t> kI8;
constexpr hn::ScalableTag<uint8_t> kU8;
using Floats = hn::Vec<decltype(kF32)>;
using Ints = hn::Vec<decltype(kI32)>;
using Shorts = hn::Vec<decltype(kI16)>;
using Bytes = hn::Vec<decltype(kU8)>;

constexpr int kLanes = hn::MaxLanes(kF32);
constexpr int kPanelRows = 2 * kLanes;

// Fixes two values in registers here. Otherwise GCC reorders integer sums, and then runs out of registers.
template <class Vector>
HWY_INLINE void pin([[maybe_unused]] Vector& first, [[maybe_unused]] Vector& second) {
#if HWY_ARCH_X86 && HWY_TARGET < HWY_EMU128
  asm volatile("" : "+v"(first.raw), "+v"(second.raw));
#endif
}

// Keeps a loaded value in a register. Otherwise GCC loads it again for each use.
HWY_INLINE Floats pinned(Floats value) {
#if HWY_ARCH_X86 && HWY_TARGET < HWY_EMU128
  asm("" : "+v"(value.raw));
#endif
  return value;
}

template <class Vector>
HWY_INLINE Floats promote_floats(Vector narrow) {
  const Floats wide = hn::PromoteTo(kF32, narrow);
  constexpr bool kEmulated = HWY_TARGET == HWY_SSE2 || HWY_TARGET >= HWY_EMU128;
  if constexpr (!kEmulated || !hwy::IsSame<hn::TFromV<Vector>, hwy::float16_t>()) return wide;
  // Without an instruction for it, Highway makes large numbers of an f16's NaN and infinity.
  return hn::Or(wide, hn::IfThenElseZero(hn::Ge(hn::Abs(wide), hn::Set(kF32, 65536)), hn::Inf(kF32)));
}

// A vector of f32, f16 or bf16 values.
template <class Element>
HWY_INLINE Floats load_floats(const Element* values) {
  if constexpr (hwy::IsSame<Element, float>()) {
    return hn::LoadU(kF32, values);
  } else {
    return promote_floats(hn::LoadU(hn::Rebind<Element, decltype(kF32)>(), values));
  }
}

// e^x for x up to 0, within 3e-7. Unlike Highway's, it keeps NaN, and gives 0 where a product could turn subnormal.
HWY_INLINE Floats exp_of_negative(Floats x) {
  const auto all = [](float value) HWY_ATTR { return hn::Set(kF32, value); };
  // Adding this leaves the nearest integer, plus the exponent's bias, in the lowest bits.
  const Floats rounder = all(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, all(std::numbers::log2e_v<float>), rounder);
  const Floats twos = hn::Sub(shifted, rounder);
  // ln 2 in two parts, so that the first product is exact.
  const Floats rest = hn::NegMulAdd(twos, all(-2.12194440e-4F), hn::NegMulAdd(twos, all(0.693359375F), x));
  Floats series = all(1.0F / 720);
  WAYRA_UNROLL for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, rest, all(term));
  }
  const Floats power = hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kI32, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, all(-64)), hn::Mul(series, power));
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
