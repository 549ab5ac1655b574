// Exact sums of products of weight codes and integer activations, in the way that suits each instruction set.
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

// Sums of the activations at the first two and at the last two places of some quads.
struct PairSums {
  int16_t first, last;
};

constexpr int kMaxActivation = 127;

template <int kCount, class Activation>
HWY_INLINE void round_activations(const float* x, Floats factor, Activation* codes) {
  const auto round = [&](int i) HWY_ATTR { return hn::NearestInt(hn::Mul(hn::LoadU(kF32, x + i), factor)); };
  const hn::Rebind<Activation, decltype(kI16)> narrow;
  for (int i = 0; i < kCount; i += 2 * kLanes) {
    const Shorts words = hn::OrderedDemote2To(kI16, round(i), round(i + kLanes));
    if constexpr (sizeof(Activation) == 1) {
      hn::StoreU(hn::DemoteTo(narrow, words), narrow, codes + i);
    } else {
      hn::StoreU(words, narrow, codes + i);
    }
  }
}

template <int kCount>
HWY_INLINE PairSums sum_pairs(const int8_t* codes) {
  const hn::Full128<int16_t> shorts;
  const hn::Full128<int32_t> quads;
  auto sums = hn::Zero(shorts);
  for (int i = 0; i < kCount; i += 16) {
    const auto ones = hn::Set(hn::Full128<uint8_t>(), 1);
    const hn::Full128<int8_t> bytes;
    const auto piece =
        kCount < 16 ? hn::ZeroExtendVector(bytes, hn::LoadU(hn::Full64<int8_t>(), codes)) : hn::LoadU(bytes, codes + i);
    sums = hn::Add(sums, hn::SatWidenMulPairwiseAdd(shorts, ones, piece));
  }
  sums = hn::Add(sums, hn::BitCast(shorts, hn::Shuffle1032(hn::BitCast(quads, sums))));
  sums = hn::Add(sums, hn::BitCast(shorts, hn::Shuffle2301(hn::BitCast(quads, sums))));
  return std::bit_cast<PairSums>(hn::GetLane(hn::BitCast(quads, sums)));
}

// A chain sums (code - zero) * activation over kChainQuads quads. It starts from `start` of the chain's activations,
// which accounts for the zero, and ends with a multiplication by a `factor`.
#if HWY_TARGET == HWY_AVX2

// AVX2 multiplies bytes into 16-bit sums of pairs. Adding the pairs may wrap, which is harmless as long as the chain's
// final sum fits.
template <Affine kAffine>
struct ByteDot {
  using Sum = Shorts;
  static constexpr int kZero = kAffine.zero;
  static constexpr unsigned kLargest = std::max(kZero, (1 << kAffine.bits) - 1 - kZero);
  // Codes of 8 bits would saturate at once, so the activations of each sum have a step of their own (own_steps-inl.h).
  // On real models chains of four quads then round less than one scale for each 32 activations.
  static constexpr bool kOwnSteps = kAffine.bits > 7;
  static constexpr int kChainQuads = kOwnSteps
                                         ? 4
                                         : std::min<int>(std::min(kAffine.group, kRun) / kQuad,
                                                         std::bit_floor(INT16_MAX / (2 * kMaxActivation * kLargest)));

  static HWY_INLINE Bytes operand(Bytes codes) { return codes; }

  static HWY_INLINE int32_t start(const int8_t* chain) {
    const PairSums sums = sum_pairs<kChainQuads * kQuad>(chain);
    return std::bit_cast<int32_t>(
        PairSums{static_cast<int16_t>(-kZero * sums.first), static_cast<int16_t>(-kZero * sums.last)});
  }

  // Zen 3 runs two multiplications and then two additions 8% faster than it runs them in turns.
  static HWY_INLINE void add(Sum (&sums)[2], const Bytes (&codes)[2], Ints activations) {
    Sum first = hn::SatWidenMulPairwiseAdd(kI16, codes[0], hn::BitCast(kI8, activations));
    Sum second = hn::SatWidenMulPairwiseAdd(kI16, codes[1], hn::BitCast(kI8, activations));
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
  static constexpr bool kOwnSteps = false;
  static constexpr int kZero = HWY_ARCH_ARM ? 0 : kAffine.zero;
  static constexpr int kChainQuads = std::min(kAffine.group, kRun) / kQuad;
  static_assert(!HWY_ARCH_ARM || (1 << kAffine.bits) - kAffine.zero <= 128);

  static HWY_INLINE Bytes operand(Bytes codes) { return hn::Sub(codes, hn::Set(kU8, kAffine.zero - kZero)); }

  static HWY_INLINE int32_t start(const int8_t* chain) {
    const PairSums sums = sum_pairs<kChainQuads * kQuad>(chain);
    return -kZero * (sums.first + sums.last);
  }

  static HWY_INLINE void add(Sum (&sums)[2], const Bytes (&codes)[2], Ints activations) {
    const hn::ScalableTag<std::conditional_t<HWY_ARCH_ARM, int8_t, uint8_t> > bytes;
    const auto signed_bytes = hn::BitCast(kI8, activations);
    sums[0] = hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(bytes, codes[0]), signed_bytes, sums[0]);
    sums[1] = hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(bytes, codes[1]), signed_bytes, sums[1]);
  }

  static HWY_INLINE Ints factor(Ints value) { return value; }
  static HWY_INLINE Ints finish(Sum sum, Ints factor) { return hn::Mul(sum, factor); }
};

#endif

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
