#pragma once

// Writes rows of a KV cache that is not F16, by the rules of the portable kernels.

#include "backends/cuda/kernels/cache_tiles.cuh"
#include "backends/portable/kernels/plain.h"
#include "backends/portable/preludes/cuda.cuh"

namespace wayra::portable {

struct BlockRules {
#include "backends/portable/kernels/views.inc"
  // It needs the one before.
#include "backends/portable/kernels/blocks.inc"
};

}  // namespace wayra::portable

namespace wayra::cuda {

// A warp turns `values` into a row. A lane takes four values, so eight lanes a block.
WAYRA_DEVICE void encode_row(const AttentionArguments::Cache& cache, const float* values, std::byte* row) {
  constexpr int kBlockLanes = kRun / 4;
  portable::BlockRules rules;
  const int own = lane_index() % kBlockLanes;
#pragma unroll 1
  for (int first = 0; first < cache.size; first += 4 * kWarp) {
    const int index = first + 4 * lane_index();
    const bool present = index < cache.size;
    const auto x = present ? Floats<4>::load(values + index) : Floats<4>{};
    if (cache.type == Type::BF16) {
      const auto bits = [&](int i) { return rules.narrow(portable::kAsBF16, __float_as_uint(x.at[i])); };
      if (present) at<uint2>(row + 2 * index) = {bits(0) | bits(1) << 16, bits(2) | bits(3) << 16};
      continue;
    }
    float peak = 0;
    for (const float value : x.at) peak = rules.larger_magnitude(peak, value);
#pragma unroll
    for (int mask = 1; mask < kBlockLanes; mask *= 2) {
      const float other = __shfl_xor_sync(kAllLanes, peak, mask);
      peak = (own & mask) == 0 ? rules.larger_magnitude(peak, other) : rules.larger_magnitude(other, peak);
    }
    const bool nibbles = cache.type == Type::Q4_0;
    const int coding = nibbles ? portable::kAsQ4_0 : portable::kAsQ8_0;
    const float scale = rules.block_scale(coding, peak);
    const float inverse = rules.inverse_scale(scale);
    uint32_t codes = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) codes |= rules.block_code(coding, x.at[i] * inverse) << 8 * i;
    if (nibbles) codes |= __shfl_xor_sync(kAllLanes, codes, kBlockLanes / 2) << 4;
    std::byte* block = row + index / kRun * (nibbles ? format::Q4_0::kBytes : format::Q8_0::kBytes);
    if (present && own == 0) at<half>(block) = __float2half_rn(scale);
    if (present && (!nibbles || own < kBlockLanes / 2)) {
      at<uint16_t>(block + 2 + 4 * own) = codes, at<uint16_t>(block + 4 + 4 * own) = codes >> 16;
    }
  }
}

}  // namespace wayra::cuda
