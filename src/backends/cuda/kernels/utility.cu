// Kernels that serve the device rather than a program.

#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/wgmma.cuh"
#include "backends/cuda/plain.h"

namespace wayra::cuda {
namespace {

#if __CUDA_ARCH__ >= 800
constexpr bool kCompiledForSm80 = true;
#else
constexpr bool kCompiledForSm80 = false;
#endif

__device__ CompiledFeatures features = {kCompiledForSm80, kCompiledWithBulkCopies, kCompiledWithWgmma};

struct CopyBytes : KernelDefaults {
  std::byte* to;
  const std::byte* from;
  size_t bytes;

  WAYRA_DEVICE void run() const {
    for (size_t i = threadIdx.x; i < bytes; i += kMaxThreads) to[i] = from[i];
  }
};

struct ReadZeros : KernelDefaults {
  uint4* pieces;
  size_t count;

  WAYRA_DEVICE void run() const {
    uint32_t seen = 0;
#pragma unroll 4
    for (size_t i = blockIdx.x * kMaxThreads + threadIdx.x; i < count; i += gridDim.x * kMaxThreads) {
      const uint4 piece = pieces[i];
      seen |= piece.x | piece.y | piece.z | piece.w;
    }
    // Never happens, but keeps the reads.
    if (seen != 0) pieces[0] = {};
  }
};

}  // namespace

Launch copy_bytes(const Gpu& gpu, std::byte* to, const std::byte* from, size_t bytes) {
  return make_launch(gpu, CopyBytes{{}, to, from, bytes}, 1);
}

Launch read_zeros(const Gpu& gpu, std::byte* address, size_t bytes) {
  constexpr int kBlocksForEachMultiprocessor = 32;
  return make_launch(gpu, ReadZeros{{}, reinterpret_cast<uint4*>(address), bytes / sizeof(uint4)},
                     gpu.multiprocessors * kBlocksForEachMultiprocessor);
}

CompiledFeatures compiled_features() {
  CompiledFeatures result;
  check(cudaMemcpyFromSymbol(&result, features, sizeof result), "loading kernels for this GPU");
  return result;
}

}  // namespace wayra::cuda
