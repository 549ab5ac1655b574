// Activations for 8-bit codes on AVX2, whose byte products are summed in 16 bits. Such a sum takes the first two, or
// the last two, of each quad of a chain. Those activations share the finest step at which no pair of products can
// saturate and the sum cannot wrap, whatever the codes. A step is a whole multiple of the span's scale, and is applied
// by the multiplication that widens the sum.
#if defined(WAYRA_CPU_OWN_STEPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WAYRA_CPU_OWN_STEPS_INL_H
#undef WAYRA_CPU_OWN_STEPS_INL_H
#else
#define WAYRA_CPU_OWN_STEPS_INL_H
#endif

#include <cmath>

#include "backends/cpu/byte_dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {

struct ChainSteps {
  int16_t first, last;
};

template <Affine kAffine, int kChain, int kSpan>
struct OwnSteps;

#if HWY_TARGET == HWY_AVX2

template <Affine kAffine, int kChain, int kSpan>
struct OwnSteps {
  static constexpr int kChains = kSpan / kChain;
  static constexpr int kZero = raised_form(kAffine).zero;
  static constexpr int kHighestCode = kZero + (kAffine.is_table() ? kIq4Values.back() : kZero - 1);

  // Each activation may yet round up by a half.
  static constexpr int kMostInPair = INT16_MAX / kHighestCode - 1;
  static constexpr int kMostInSum = INT16_MAX / kZero - kChain / 4;

  // A span's total fits 32 bits, under sub-scales of up to 32.
  static constexpr int kMostStep = INT16_MAX / kChains / (kAffine.two_level() ? 32 : 1);

  // Leaves in each lane what `combine` makes of the lanes of its sum.
  template <class Combine>
  static HWY_INLINE Floats over_sum(Floats values, const Combine& combine) {
    values = combine(values, hn::Reverse2(kF32, values));
    return combine(values, hn::SwapAdjacentBlocks(values));
  }

  // It also makes the largest activation exact. `faults` turns NaN if any is not finite.
  static HWY_INLINE Floats finest_step(const float* chain, Floats& faults) {
    Floats largest = hn::Zero(kF32), pairs = largest, sizes = largest;
    for (int i = 0; i < kChain; i += kLanes) {
      const Floats x = hn::LoadU(kF32, chain + i);
      largest = hn::Max(largest, hn::Abs(x));
      pairs = hn::Max(pairs, hn::Abs(hn::Add(x, hn::Reverse2(kF32, x))));
      sizes = hn::Add(sizes, hn::Abs(x));
    }
    const auto higher = [](Floats a, Floats b) HWY_ATTR { return hn::Max(a, b); };
    const auto share = [](Floats size, int most) HWY_ATTR { return hn::Mul(size, hn::Set(kF32, 1.0F / most)); };
    largest = over_sum(largest, higher);
    sizes = over_sum(sizes, [](Floats a, Floats b) HWY_ATTR { return hn::Add(a, b); });
    faults = hn::MulAdd(sizes, hn::Zero(kF32), faults);
    const Floats least = hn::Max(share(over_sum(pairs, higher), kMostInPair), share(sizes, kMostInSum));
    const Floats code = hn::Min(hn::Floor(hn::Div(largest, least)), hn::Set(kF32, kMaxActivation));
    return hn::IfThenElseZero(hn::Gt(least, hn::Zero(kF32)), hn::Div(largest, code));
  }

  // Returns the scale, which is NaN if any value is not finite.
  static HWY_INLINE float quantize(const float* x, int8_t* codes, ChainSteps* steps) {
    Floats finest[kChains];
    Floats top = hn::Zero(kF32), faults = top;
    for (int chain = 0; chain < kChains; ++chain) {
      finest[chain] = finest_step(x + chain * kChain, faults);
      top = hn::Max(top, finest[chain]);
    }
    const float scale = hn::ReduceMax(kF32, top) / kMostStep;
    const Floats inverse = hn::Set(kF32, std::isnormal(scale) ? 1 / scale : 0);
    for (int chain = 0; chain < kChains; ++chain) {
      const Floats step =
          hn::Clamp(hn::Ceil(hn::Mul(finest[chain], inverse)), hn::Set(kF32, 1), hn::Set(kF32, kMostStep));
      const Ints whole = hn::ConvertInRangeTo(kI32, step);
      steps[chain] = {static_cast<int16_t>(hn::GetLane(whole)), static_cast<int16_t>(hn::ExtractLane(whole, 2))};
      round_activations<kChain>(x + chain * kChain, hn::Div(inverse, step), codes + chain * kChain);
    }
    return scale + hn::ReduceSum(kF32, faults);
  }
};

#endif

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
