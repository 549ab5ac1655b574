#pragma once

#include "backends/cuda/kernels/ptx.cuh"

namespace wayra::cuda {

// Leaves each of the block's sums in every thread. The order of the additions is fixed.
template <int kCount>
WAYRA_DEVICE void block_sums(float (&values)[kCount]) {
  __shared__ float of_warps[kCount][kWarp];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    values[i] = lanes_sum(values[i]);
    if (lane_index() == 0) of_warps[i][threadIdx.x / kWarp] = values[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    values[i] = lanes_sum(lane_index() < blockDim.x / kWarp ? of_warps[i][lane_index()] : 0);
  __syncthreads();
}

WAYRA_DEVICE float block_sum(float value) {
  float values[1] = {value};
  block_sums(values);
  return values[0];
}

}  // namespace wayra::cuda
