// The product of a prompt with blocks of F16 and BF16 weights, in 16-bit integers, which x86 multiplies twice as fast
// as f32. Each row and each token has a scale for each block. Together they round less than f16 activations would.
#if defined(WAYRA_CPU_WORD_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WAYRA_CPU_WORD_BLOCKS_INL_H
#undef WAYRA_CPU_WORD_BLOCKS_INL_H
#else
#define WAYRA_CPU_WORD_BLOCKS_INL_H
#endif

#include "backends/cpu/affine_blocks-inl.h"
#include "backends/cpu/float_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {

template <class Element>
struct WordBlocks {
  static constexpr int kBlock = kFloatBlock;
  static constexpr int kQuads = kBlock / kQuad;
  static constexpr int kSteps = 4;  // of the prefetcher
  static constexpr int kTilesForCopy = 0;

  // A weight plus an activation fits 16 bits, and a block's total 32. The two then round about equally.
  static constexpr int kMaxWeight = 12288;
  static constexpr int kMaxWord = INT16_MAX - kMaxWeight;
  static constexpr int kMostInBlock = INT32_MAX / kMaxWeight - kBlock;

  // Winograd's inner product: (w + y)(v + x) is wx + vy, plus wv and xy, which a sum's start takes away. It trades
  // half the multiplications for additions, which more of a core's units can do. Sums may wrap on the way.
  static constexpr bool kWinograd = HWY_TARGET == HWY_AVX2;

  struct Input {
    int16_t codes[kBlock];
    float scale;
    int32_t start;
  };
  using Packed = typename FloatBlocks<Element>::Packed;
  struct Unpacked {
    Shorts pairs[kQuads][2][2];  // [quad][half][pair]
    Floats scales[2];
    Ints starts[2];
  };

  static HWY_INLINE void prepare(const float* x, Input& input) {
    Floats sizes = hn::Zero(kF32);
    for (int i = 0; i < kBlock; i += kLanes) sizes = hn::Add(sizes, hn::Abs(hn::LoadU(kF32, x + i)));
    const float least_step = hn::ReduceSum(kF32, sizes) / kMostInBlock;
    input.scale = quantize_activations<kBlock, kMaxWord>(x, least_step, input.codes);
    if constexpr (kWinograd) {
      Ints start = hn::Zero(kI32);
      for (int i = 0; i < kBlock; i += 2 * kLanes) {
        const Shorts codes = hn::LoadU(kI16, input.codes + i);
        const Shorts others = hn::BitCast(kI16, hn::Reverse2(kI32, hn::BitCast(kI32, codes)));
        start = hn::Sub(start, hn::WidenMulPairwiseAdd(kI32, codes, others));
      }
      input.start = hn::ReduceSum(kI32, hn::OddEven(hn::Zero(kI32), start));
    }
  }

  // Returns what each row's weights are multiplied by. As integers, NaN and infinity are above all other magnitudes.
  static HWY_INLINE void find_scales(const Packed& packed, Floats (&scales)[2], Floats (&factors)[2]) {
    Shorts top = hn::Zero(kI16);
    for (const auto& column : packed.weights) {
      top = hn::Max(top, hn::And(hn::LoadU(kI16, reinterpret_cast<const int16_t*>(column)), hn::Set(kI16, INT16_MAX)));
    }
    const auto tops = std::bit_cast<std::array<Element[kLanes], 2>>(top);
    for (int half = 0; half < 2; ++half) {
      const Floats largest = load_floats(tops[half]);
      const Floats factor = hn::Div(hn::Set(kF32, kMaxWeight), largest);
      factors[half] = hn::IfThenElseZero(hn::IsFinite(factor), factor);
      scales[half] = hn::Mul(largest, hn::Set(kF32, 1.0F / kMaxWeight));
    }
  }

  static HWY_INLINE void unpack(const Packed& packed, Unpacked& unpacked) {
    Floats factors[2];
    find_scales(packed, unpacked.scales, factors);
    WAYRA_UNROLL for (int half = 0; half < 2; ++half) {
      // The sum has the nearest integer in its lowest bits.
      const auto round = [&](int column) HWY_ATTR {
        const Floats weights = load_floats(packed.weights[column][half]);
        return hn::BitCast(kI32, hn::MulAdd(weights, factors[half], hn::Set(kF32, 0x1.8p23F)));
      };
      const auto pair = [&](int column) HWY_ATTR {
        return hn::OddEven(hn::BitCast(kI16, hn::ShiftLeft<16>(round(column + 1))), hn::BitCast(kI16, round(column)));
      };
      Ints start = hn::Zero(kI32);
      _Pragma("GCC unroll 2") for (int quad = 0; quad < kQuads; ++quad) {
        const Shorts first = unpacked.pairs[quad][half][0] = pair(quad * kQuad);
        const Shorts second = unpacked.pairs[quad][half][1] = pair(quad * kQuad + 2);
        if constexpr (kWinograd) start = hn::Sub(start, hn::WidenMulPairwiseAdd(kI32, first, second));
      }
      unpacked.starts[half] = start;
    }
  }

  static HWY_INLINE void add_quad(const Shorts (&weights)[2][2], const int16_t* codes, Ints (&totals)[2]) {
    Shorts x = hn::BitCast(kI16, broadcast_word(codes));
    Shorts y = hn::BitCast(kI16, broadcast_word(codes + 2));
    if constexpr (kWinograd) {
      Shorts first[2] = {hn::Add(weights[0][0], y), hn::Add(weights[0][1], x)};
      y = hn::Add(weights[1][0], y);
      x = hn::Add(weights[1][1], x);
      pin(first[0], first[1]);
      pin(x, y);
      totals[0] = hn::Add(totals[0], hn::WidenMulPairwiseAdd(kI32, first[0], first[1]));
      totals[1] = hn::Add(totals[1], hn::WidenMulPairwiseAdd(kI32, x, y));
    } else {
      WAYRA_UNROLL for (int half = 0; half < 2; ++half) {
        Ints odd = hn::Zero(kI32);
        Ints even = hn::ReorderWidenMulAccumulate(kI32, weights[half][0], x, totals[half], odd);
        even = hn::ReorderWidenMulAccumulate(kI32, weights[half][1], y, even, odd);
        totals[half] = hn::RearrangeToOddPlusEven(even, odd);
      }
    }
    pin(totals[0], totals[1]);
  }

  template <int kTokens>
  static HWY_INLINE void multiply(const Unpacked& block, const Input* inputs, Floats (&sums)[kTokens][2],
                                  Prefetcher& ahead) {
    Ints totals[kTokens][2];
    WAYRA_UNROLL for (int token = 0; token < kTokens; ++token) {
      WAYRA_UNROLL for (int half = 0; half < 2; ++half) {
        totals[token][half] = hn::Add(block.starts[half], hn::Set(kI32, kWinograd ? inputs[token].start : 0));
      }
    }
    _Pragma("GCC unroll 1") for (int first = 0; first < kQuads; first += kQuads / kSteps) {
      ahead.step();
      WAYRA_UNROLL for (int i = 0; i < kQuads / kSteps; ++i) {
        const auto& pairs = block.pairs[first + i];
        Shorts weights[2][2] = {{pairs[0][0], pairs[0][1]}, {pairs[1][0], pairs[1][1]}};
        for (auto& half : weights) pin(half[0], half[1]);
        WAYRA_UNROLL for (int token = 0; token < kTokens; ++token) {
          add_quad(weights, inputs[token].codes + (first + i) * kQuad, totals[token]);
        }
      }
    }
    WAYRA_UNROLL for (int token = 0; token < kTokens; ++token) {
      WAYRA_UNROLL for (int half = 0; half < 2; ++half) {
        const Floats value = hn::Mul(hn::ConvertTo(kF32, totals[token][half]), block.scales[half]);
        sums[token][half] = hn::MulAdd(value, hn::Set(kF32, inputs[token].scale), sums[token][half]);
      }
    }
  }
};

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
