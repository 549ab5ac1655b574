// Exact sums of products of weight codes and int8 activations, in the way that suits each instruction set.
#if defined(WAYRA_CPU_BYTE_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WAYRA_CPU_BYTE_DOT_INL_H
#undef WAYRA_CPU_BYTE_DOT_INL_H
#else
#define WAYRA_CPU_BYTE_DOT_INL_H
#endif

#include <bit>

#include "backends/cpu/panels.h"
#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {

constexpr int kMaxActivation = 127;

// Sums of the activations at the first two and at the last two places of some quads.
struct PairSums {
  int16_t first, last;
};

// A chain sums (code - zero) * activation over kChainQuads quads. It starts from `start` of the chain's activations,
// which accounts for the zero, and ends with a multiplication by a `factor`. A code goes in as kDigits digits.
#if HWY_TARGET == HWY_AVX2

// AVX2 multiplies bytes into 16-bit sums of pairs. A pair saturates above 7-bit codes, so 8 bits go as two nibbles.
// Adding the pairs may wrap, which is harmless as long as the chain's final sum fits.
template <Affine kAffine>
struct ByteDot {
  using Sum = Shorts;
  static constexpr int kDigits = kAffine.bits > 7 ? 2 : 1;
  static constexpr int kDigitBits = kAffine.bits / kDigits;
  static constexpr int kZero = kAffine.zero >> (kAffine.bits - kDigitBits);  // of the top digit
  static_assert(kZero << (kAffine.bits - kDigitBits) == kAffine.zero);
  static constexpr unsigned kLargest = std::max(kZero, (1 << kDigitBits) - 1 - (kDigits == 1 ? kZero : 0));
  static constexpr int kChainQuads =
      std::min<int>(std::min(kAffine.group, kRun) / kQuad, std::bit_floor(INT16_MAX / (2 * kMaxActivation * kLargest)));

  static HWY_INLINE Bytes digit(Bytes codes, int index) {
    if (kDigits == 1) return codes;
    return index == 0 ? hn::ShiftRight<4>(codes) : hn::And(codes, hn::Set(kU8, 15));
  }

  static HWY_INLINE int32_t start(PairSums sums) {
    return std::bit_cast<int32_t>(
        PairSums{static_cast<int16_t>(-kZero * sums.first), static_cast<int16_t>(-kZero * sums.last)});
  }

  // Zen 3 runs two multiplications and then two additions 8% faster than it runs them in turns.
  static HWY_INLINE void add(Sum (&sums)[2], const Bytes (&digits)[2], Ints activations) {
    Sum first = hn::SatWidenMulPairwiseAdd(kI16, digits[0], hn::BitCast(kI8, activations));
    Sum second = hn::SatWidenMulPairwiseAdd(kI16, digits[1], hn::BitCast(kI8, activations));
    pin(first, second);
    sums[0] = hn::Add(sums[0], first);
    sums[1] = hn::Add(sums[1], second);
  }

  static HWY_INLINE Ints factor(Ints value) { return hn::BitCast(kI32, hn::DupEven(hn::BitCast(kI16, value))); }

  static HWY_INLINE Ints finish(Sum sum, Ints factor) {
    return hn::WidenMulPairwiseAdd(kI32, sum, hn::BitCast(kI16, factor));
  }
};

#else

// The others sum a quad straight into 32 bits: x86 from unsigned codes, and Arm from signed ones.
template <Affine kAffine>
struct ByteDot {
  using Sum = Ints;
  static constexpr int kDigits = 1;
  static constexpr int kDigitBits = kAffine.bits;
  static constexpr int kZero = HWY_ARCH_ARM ? 0 : kAffine.zero;
  static constexpr int kChainQuads = std::min(kAffine.group, kRun) / kQuad;
  static_assert(!HWY_ARCH_ARM || (1 << kAffine.bits) - kAffine.zero <= 128);

  static HWY_INLINE Bytes digit(Bytes codes, int /*index*/) {
    return hn::Sub(codes, hn::Set(kU8, kAffine.zero - kZero));
  }

  static HWY_INLINE int32_t start(PairSums sums) { return -kZero * (sums.first + sums.last); }

  static HWY_INLINE void add(Sum (&sums)[2], const Bytes (&digits)[2], Ints activations) {
    const hn::ScalableTag<std::conditional_t<HWY_ARCH_ARM, int8_t, uint8_t> > codes;
    const auto signed_bytes = hn::BitCast(kI8, activations);
    sums[0] = hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(codes, digits[0]), signed_bytes, sums[0]);
    sums[1] = hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(codes, digits[1]), signed_bytes, sums[1]);
  }

  static HWY_INLINE Ints factor(Ints value) { return value; }
  static HWY_INLINE Ints finish(Sum sum, Ints factor) { return hn::Mul(sum, factor); }
};

#endif

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
