// The product on blocks of F32, F16 and BF16 weights. Activations stay f32.
#if defined(WAYRA_CPU_FLOAT_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WAYRA_CPU_FLOAT_BLOCKS_INL_H
#undef WAYRA_CPU_FLOAT_BLOCKS_INL_H
#else
#define WAYRA_CPU_FLOAT_BLOCKS_INL_H
#endif

#include "backends/cpu/panels.h"
#include "backends/cpu/prefetch.h"
#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {

template <class Element>
struct FloatBlocks {
  static constexpr int kBlock = kFloatBlock;
  static constexpr int kSteps = 8;  // of the prefetcher
  static constexpr int kTilesForCopy = 4;

  struct Input {
    float values[kBlock];
  };
  struct Packed {
    Element weights[kBlock][2][kLanes];
  };
  struct Unpacked {
    HWY_ALIGN float weights[kBlock][2][kLanes];
  };

  static HWY_INLINE void prepare(const float* x, Input& input) { std::copy_n(x, kBlock, input.values); }

  static HWY_INLINE void unpack(const Packed& packed, Unpacked& unpacked) {
    for (int i = 0; i < kBlock; ++i) {
      for (int half = 0; half < 2; ++half) {
        hn::Store(load_floats(packed.weights[i][half]), kF32, unpacked.weights[i][half]);
      }
    }
  }

  // A block is summed on its own, which rounds less, and lets a lone token's blocks overlap in the pipeline.
  template <int kTokens, class Block>
  static HWY_INLINE void multiply(const Block& block, const Input* inputs, Floats (&sums)[kTokens][2],
                                  Prefetcher& ahead) {
    Floats partial[kTokens][2];
    WAYRA_UNROLL for (auto& pair : partial) pair[0] = pair[1] = hn::Zero(kF32);
    for (int first = 0; first < kBlock; first += kBlock / kSteps) {
      ahead.step();
      WAYRA_UNROLL for (int i = 0; i < kBlock / kSteps; ++i) {
        const auto& column = block.weights[first + i];
        const Floats weights[2] = {load_floats(column[0]), load_floats(column[1])};
        WAYRA_UNROLL for (int token = 0; token < kTokens; ++token) {
          const Floats x = hn::Set(kF32, inputs[token].values[first + i]);
          for (int half = 0; half < 2; ++half)
            partial[token][half] = hn::MulAdd(weights[half], x, partial[token][half]);
        }
      }
    }
    WAYRA_UNROLL for (int token = 0; token < kTokens; ++token) {
      for (int half = 0; half < 2; ++half) sums[token][half] = hn::Add(sums[token][half], partial[token][half]);
    }
  }
};

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
