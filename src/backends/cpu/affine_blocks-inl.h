// The product on blocks of affine weights. Activations become integers, with an f32 scale for each span of them.
#if defined(WAYRA_CPU_AFFINE_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WAYRA_CPU_AFFINE_BLOCKS_INL_H
#undef WAYRA_CPU_AFFINE_BLOCKS_INL_H
#else
#define WAYRA_CPU_AFFINE_BLOCKS_INL_H
#endif

#include <cmath>

#include "backends/cpu/byte_dot-inl.h"
#include "backends/cpu/own_steps-inl.h"
#include "backends/cpu/panels.h"
#include "backends/cpu/prefetch.h"
#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {

// Returns the scale, which is at least `least_step` and makes the largest value exact. It is NaN if any value is not
// finite, so that the fault reaches every result.
template <int kCount, int kMost, class Activation>
HWY_INLINE float quantize_activations(const float* x, float least_step, Activation* codes) {
  // As integers, NaN and infinity are above all other magnitudes.
  Ints top = hn::Zero(kI32);
  for (int i = 0; i < kCount; i += kLanes) top = hn::Max(top, hn::BitCast(kI32, hn::Abs(hn::LoadU(kF32, x + i))));
  const auto largest = std::bit_cast<float>(hn::ReduceMax(kI32, top));
  const float most = largest < kMost * least_step ? static_cast<float>(static_cast<int>(largest / least_step)) : kMost;
  const float inverse = most / largest;
  round_activations<kCount>(x, hn::Set(kF32, std::isfinite(inverse) ? inverse : 0), codes);
  return std::isfinite(largest) ? largest / most : NAN;
}

// Four bytes in every lane.
HWY_INLINE Ints broadcast_word(const void* word) { return hn::Set(kI32, load_unaligned<int32_t>(word)); }

HWY_INLINE Floats as_floats(Floats values) { return values; }
HWY_INLINE Floats as_floats(Ints values) { return hn::ConvertTo(kF32, values); }

// SSE2 has no such instruction, and its stand-in is long.
#if HWY_TARGET == HWY_SSE2
static HWY_NOINLINE
#else
HWY_INLINE
#endif
    Bytes look_up(Bytes table, Bytes codes) {
  return hn::TableLookupBytes(table, codes);
}

// Throughout, `half` picks one of the two vectors that a panel is high.
template <Affine kAffine>
struct AffineBlocks {
  using Dot = ByteDot<raised_form(kAffine)>;
  static constexpr int kBlock = kAffine.block;
  static constexpr int kRuns = kBlock / kRun;
  static constexpr int kSteps = kRuns;  // of the prefetcher
  // Two fields or a table cost more to unpack.
  static constexpr int kTilesForCopy = high_field(kAffine.bits, 0).width > 0 || kAffine.is_table() ? 2 : 4;
  static constexpr int kGroups = kBlock / kAffine.group;
  static constexpr int kChain = Dot::kChainQuads * kQuad;
  static constexpr bool kTwoLevel = kAffine.two_level();
  static constexpr int kSubScales = kTwoLevel ? kGroups : 0;
  // Steps that are small floats are too far apart for integer sums.
  static constexpr bool kFloatSteps = kAffine.scaling == Scaling::E4M3;
  using Total = std::conditional_t<kFloatSteps, Floats, Ints>;
  static constexpr hn::DFromV<Total> kTotal{};
  static constexpr int kSubOffsetPairs = kAffine.has_offset ? kSubScales / 2 : 0;
  // Activations that share a scale. Shorter spans round less around an outlier but end more often, which costs little
  // with no offset; and such formats hold the output and down projections, whose inputs have the worst outliers.
  static constexpr int kSpan = kAffine.has_offset ? kBlock : std::min(kBlock, 128);
  static constexpr int kSpans = kBlock / kSpan;
  static_assert(kChain % 8 == 0 && kRun % kChain == 0);

  struct Input {
    int8_t codes[kBlock];
    float scales[kSpans];
    [[no_unique_address]] std::array<int32_t, Dot::kZero != 0 ? kBlock / kChain : 0> starts;
    [[no_unique_address]] std::array<ChainSteps, Dot::kOwnSteps ? kBlock / kChain : 0> steps;
    [[no_unique_address]] std::array<int16_t, kAffine.has_offset ? kGroups : 0> group_sums;
  };

  // A block as it lies in a panel.
  struct Packed {
    static constexpr PanelFields kFields{kAffine};
    uint8_t bytes[kFields.end * kPanelRows];

    // The field at `start`, whose values for one row are `width` elements.
    template <class Element>
    HWY_INLINE const Element* field(int start, int half, int width = 1) const {
      return reinterpret_cast<const Element*>(bytes + start * kPanelRows) + half * kLanes * width;
    }

    HWY_INLINE Floats scale(int half) const {
      if constexpr (kAffine.scaling == Scaling::E8M0) {
        // The two steps that are subnormal count as 0.
        const Ints exponent =
            hn::PromoteTo(kI32, hn::LoadU(hn::Rebind<uint8_t, decltype(kI32)>(), field<uint8_t>(0, half)));
        return hn::BitCast(kF32, hn::ShiftLeft<23>(hn::Max(hn::Sub(exponent, hn::Set(kI32, 1)), hn::Zero(kI32))));
      } else if constexpr (kFloatSteps) {
        return hn::Set(kF32, 128);
      } else {
        return load_floats(field<hwy::float16_t>(0, half));
      }
    }

    HWY_INLINE Floats offset(int half) const { return load_floats(field<hwy::float16_t>(kFields.offset, half)); }

    HWY_INLINE Total sub_scale(int group, int half) const {
      const hn::Rebind<int8_t, decltype(kI32)> narrow;
      const hn::Rebind<int16_t, decltype(kI32)> middle;
      if constexpr (kFields.paired_subs) {
        const auto pairs = hn::LoadU(middle, field<int16_t>(kFields.sub_offsets + group / 2 * 2, half));
        return Dot::factor(hn::And(hn::ShiftRightSame(hn::PromoteTo(kI32, pairs), group % 2 * 8), hn::Set(kI32, 15)));
      } else if constexpr (kFloatSteps) {
        // Seven bits higher, it is an f16 of a 128th of the step.
        const auto bits = hn::ShiftLeft<7>(hn::PromoteTo(middle, hn::LoadU(narrow, field<int8_t>(group, half))));
        return hn::PromoteTo(kF32, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(kF32)>(), bits));
      } else {
        return Dot::factor(hn::PromoteTo(kI32, hn::LoadU(narrow, field<int8_t>(kFields.sub_scales + group, half))));
      }
    }

    HWY_INLINE Shorts sub_offsets(int pair, int half) const {
      const hn::Rebind<uint8_t, decltype(kI16)> narrow;
      const Shorts both =
          hn::PromoteTo(kI16, hn::LoadU(narrow, field<uint8_t>(kFields.sub_offsets + 2 * pair, half, 2)));
      return kFields.paired_subs ? hn::ShiftRight<4>(both) : both;
    }

    HWY_INLINE Bytes raised_table() const {
      const int8_t* values = kFields.own_table                   ? field<int8_t>(kFields.table, 0)
                             : kAffine.codebook == Codebook::Iq4 ? kIq4Values.data()
                                                                 : kE2M1Values.data();
      return hn::Add(hn::BitCast(kU8, hn::LoadDup128(kI8, values)), hn::Set(kU8, raised_form(kAffine).zero));
    }

    // Moves a field's bits to bit `position` of each byte, and clears the rest.
    HWY_INLINE Bytes extract(int run, CodeField from, int position, int half) const {
      const hn::ScalableTag<uint16_t> wide;
      const int start = kFields.codes + (run * kAffine.bits + from.line) * kQuad;
      auto line = hn::BitCast(wide, hn::LoadU(kU8, field<uint8_t>(start, half, kQuad)));
      if (from.shift > position) line = hn::ShiftRightSame(line, from.shift - position);
      if (from.shift < position) line = hn::ShiftLeftSame(line, position - from.shift);
      return hn::And(hn::BitCast(kU8, line), hn::Set(kU8, from.mask() << position));
    }

    HWY_INLINE Bytes codes(int run, int quad, int half) const {
      const CodeField low = low_field(kAffine.bits, quad);
      Bytes bits = extract(run, low, 0, half);
      if (kAffine.bits > low.width) bits = hn::Or(bits, extract(run, high_field(kAffine.bits, quad), low.width, half));
      return kAffine.is_table() ? look_up(Dot::operand(raised_table()), bits) : Dot::operand(bits);
    }
  };

  // The same values ready for use, for when many tokens share them.
  struct Unpacked {
    Bytes all_codes[kRuns][kRunQuads][2];
    Floats scales[2], offsets[2];
    [[no_unique_address]] std::array<Total[2], kSubScales> all_sub_scales;
    [[no_unique_address]] std::array<Shorts[2], kSubOffsetPairs> all_sub_offsets;

    HWY_INLINE Floats scale(int half) const { return scales[half]; }
    HWY_INLINE Floats offset(int half) const { return offsets[half]; }
    HWY_INLINE Total sub_scale(int group, int half) const { return all_sub_scales[group][half]; }
    HWY_INLINE Shorts sub_offsets(int pair, int half) const { return all_sub_offsets[pair][half]; }
    HWY_INLINE Bytes codes(int run, int quad, int half) const { return all_codes[run][quad][half]; }
  };

  static HWY_INLINE void prepare(const float* x, Input& input) {
    for (int first = 0; first < kBlock; first += kSpan) {
      float& scale = input.scales[first / kSpan];
      if constexpr (Dot::kOwnSteps) {
        scale =
            OwnSteps<kAffine, kChain, kSpan>::quantize(x + first, input.codes + first, &input.steps[first / kChain]);
      } else {
        scale = quantize_activations<kSpan, kMaxActivation>(x + first, 0, input.codes + first);
      }
    }
    for (size_t chain = 0; chain < input.starts.size(); ++chain) {
      input.starts[chain] = Dot::start(input.codes + chain * kChain);
    }
    if constexpr (kAffine.has_offset) {
      for (size_t group = 0; group < input.group_sums.size(); ++group) {
        const PairSums sums = sum_pairs<kAffine.group>(input.codes + group * kAffine.group);
        input.group_sums[group] = static_cast<int16_t>(sums.first + sums.last);
      }
    }
  }

  static HWY_INLINE void unpack(const Packed& packed, Unpacked& unpacked) {
    _Pragma("GCC unroll 1") for (int half = 0; half < 2; ++half) {
      unpacked.scales[half] = packed.scale(half);
      if constexpr (kAffine.has_offset) unpacked.offsets[half] = packed.offset(half);
      for (int group = 0; group < kSubScales; ++group) {
        unpacked.all_sub_scales[group][half] = packed.sub_scale(group, half);
      }
      for (int pair = 0; pair < kSubOffsetPairs; ++pair) {
        unpacked.all_sub_offsets[pair][half] = packed.sub_offsets(pair, half);
      }
      _Pragma("GCC unroll 1") for (int run = 0; run < kRuns; ++run) {
        WAYRA_UNROLL for (int quad = 0; quad < kRunQuads; ++quad) {
          unpacked.all_codes[run][quad][half] = packed.codes(run, quad, half);
        }
      }
    }
  }

  // Adds one chain of a run to `totals`, times its sub-scale.
  template <int kTokens, class Block>
  static HWY_INLINE void add_chain(const Block& block, const Input* inputs, int run, int first_quad,
                                   Total (&totals)[kTokens][2]) {
    const int first = run * kRun + first_quad * kQuad;
    const int chain = run * (kRun / kChain) + first_quad / Dot::kChainQuads;
    const int group = run * (kRun / kAffine.group) + first_quad * kQuad / kAffine.group;
    typename Dot::Sum sums[kTokens][2];
    WAYRA_UNROLL for (int token = 0; token < kTokens; ++token) {
      const int32_t start = Dot::kZero != 0 ? inputs[token].starts[chain] : 0;
      sums[token][0] = sums[token][1] = hn::BitCast(hn::DFromV<typename Dot::Sum>(), hn::Set(kI32, start));
    }
    WAYRA_UNROLL for (int i = 0; i < Dot::kChainQuads; ++i) {
      Bytes codes[2] = {block.codes(run, first_quad + i, 0), block.codes(run, first_quad + i, 1)};
      pin(codes[0], codes[1]);
      WAYRA_UNROLL for (int token = 0; token < kTokens; ++token) {
        Dot::add(sums[token], codes, broadcast_word(inputs[token].codes + first + i * kQuad));
        pin(sums[token][0], sums[token][1]);
      }
    }
    Ints factors[2];
    WAYRA_UNROLL for (int half = 0; half < 2; ++half) {
      factors[half] = Dot::factor(hn::Set(kI32, 1));
      if constexpr (kTwoLevel && !kFloatSteps) factors[half] = block.sub_scale(group, half);
    }
    WAYRA_UNROLL for (int token = 0; token < kTokens; ++token) {
      WAYRA_UNROLL for (int half = 0; half < 2; ++half) {
        Ints factor = factors[half];
        if constexpr (Dot::kOwnSteps) {
          const Shorts steps = hn::BitCast(kI16, broadcast_word(&inputs[token].steps[chain]));
          factor = hn::BitCast(kI32, kTwoLevel ? hn::Mul(steps, hn::BitCast(kI16, factor)) : steps);
        }
        Total& total = totals[token][half];
        if constexpr (kFloatSteps) {
          total = hn::MulAdd(as_floats(Dot::finish(sums[token][half], factor)), block.sub_scale(group, half), total);
        } else {
          total = hn::Add(total, Dot::finish(sums[token][half], factor));
        }
      }
      pin(totals[token][0], totals[token][1]);
    }
  }

  // What the block's offset is multiplied by.
  template <class Block>
  static HWY_INLINE Ints offset_total(const Block& block, const Input& input, int span, int half) {
    if constexpr (!kTwoLevel) return hn::Set(kI32, input.group_sums[0]);
    Ints total = hn::Zero(kI32);
    WAYRA_UNROLL for (int i = 0; i < kSubOffsetPairs / kSpans; ++i) {
      const int pair = span * (kSubOffsetPairs / kSpans) + i;
      const Shorts sums = hn::BitCast(kI16, broadcast_word(&input.group_sums[2 * pair]));
      total = hn::Add(total, hn::WidenMulPairwiseAdd(kI32, block.sub_offsets(pair, half), sums));
    }
    return total;
  }

  template <int kTokens, class Block>
  static HWY_INLINE void multiply_span(const Block& block, const Input* inputs, int span, Floats (&sums)[kTokens][2],
                                       Prefetcher& ahead) {
    Total totals[kTokens][2];
    WAYRA_UNROLL for (auto& pair : totals) pair[0] = pair[1] = hn::Zero(kTotal);
    _Pragma("GCC unroll 1") for (int run = span * kRuns / kSpans; run < (span + 1) * kRuns / kSpans; ++run) {
      ahead.step();
      WAYRA_UNROLL for (int quad = 0; quad < kRunQuads; quad += Dot::kChainQuads) {
        add_chain(block, inputs, run, quad, totals);
      }
    }
    WAYRA_UNROLL for (int token = 0; token < kTokens; ++token) {
      WAYRA_UNROLL for (int half = 0; half < 2; ++half) {
        Floats value = hn::Mul(as_floats(totals[token][half]), block.scale(half));
        if constexpr (kAffine.has_offset) {
          value = hn::MulAdd(hn::ConvertTo(kF32, offset_total(block, inputs[token], span, half)), block.offset(half),
                             value);
        }
        sums[token][half] = hn::MulAdd(value, hn::Set(kF32, inputs[token].scales[span]), sums[token][half]);
      }
    }
  }

  template <int kTokens, class Block>
  static HWY_INLINE void multiply(const Block& block, const Input* inputs, Floats (&sums)[kTokens][2],
                                  Prefetcher& ahead) {
    _Pragma("GCC unroll 1") for (int span = 0; span < kSpans; ++span) multiply_span(block, inputs, span, sums, ahead);
  }
};

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
