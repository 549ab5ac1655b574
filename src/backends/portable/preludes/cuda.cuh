#pragma once

// The dialect in CUDA. A kernel's `run` is called from kernel_entry, after its wait.

#include <cuda_fp16.h>

#define FUNCTION __device__ __forceinline__

#include "backends/portable/preludes/cpp.h"

namespace wayra::portable {

FUNCTION int group_size() { return blockDim.x; }
FUNCTION constexpr int subgroup_width() { return 32; }
FUNCTION int thread_index() { return threadIdx.x; }
FUNCTION int group_index(int axis) { return axis == 0 ? blockIdx.x : axis == 1 ? blockIdx.y : blockIdx.z; }
FUNCTION int group_count(int axis) { return axis == 0 ? gridDim.x : axis == 1 ? gridDim.y : gridDim.z; }
FUNCTION i64 flat_group() { return i64{group_index(1)} * group_count(0) + group_index(0); }
FUNCTION void group_barrier() { __syncthreads(); }

FUNCTION uint shared_atomic_add(Shared s, int i, uint value) { return atomicAdd(s + i, value); }
FUNCTION uint shuffle(uint value, int lane) { return __shfl_sync(~0U, value, lane); }
FUNCTION uint shuffle_xor(uint value, int mask) { return __shfl_xor_sync(~0U, value, mask); }
FUNCTION int dot_bytes(uint a, uint b, int sum) { return __dp4a(static_cast<int>(a), static_cast<int>(b), sum); }
FUNCTION int count_bits(uint value) { return __popc(value); }

FUNCTION float half_to_float(uint bits) { return __half2float(__ushort_as_half(static_cast<uint16_t>(bits))); }
FUNCTION vec2 unpack_halves(uint bits) { return {half_to_float(bits), half_to_float(bits >> 16)}; }
FUNCTION uint float_to_half(float value) { return __half_as_ushort(__float2half_rn(value)); }

}  // namespace wayra::portable
