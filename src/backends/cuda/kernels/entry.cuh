#pragma once

#include <cstring>

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/launch.h"

namespace wayra::cuda {

// The block's dynamic shared memory. wgmma's tiles need this alignment.
WAYRA_DEVICE std::byte* shared_memory() {
  extern __shared__ __align__(1024) std::byte dynamic_shared[];
  return dynamic_shared;
}

// Lets the next kernel start, up to its own wait.
WAYRA_DEVICE void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

enum class Release : uint8_t {
  at_start,    // a short kernel: the next may as well start fetching too
  after_wait,  // at most two kernels share the GPU
  by_kernel,   // it calls release_next_kernel itself
};

// A kernel is a struct of its arguments with `run()`, or with `prepare()` and `run(state)`. `prepare` overlaps the
// kernel before: it may read only what no earlier kernel of the program writes, such as weights, and write only shared
// memory. Activations are never read through __restrict__ or __ldg, which would let the compiler move the read above
// the wait.
struct KernelDefaults {
  static constexpr int kMaxThreads = 256;
  static constexpr int kBlocksPerMultiprocessor = 1;
  static constexpr Release kRelease = Release::at_start;
};

WAYRA_DEVICE void prefetch_share(const Prefetch& prefetch) {
#if __CUDA_ARCH__ >= 900
  constexpr int kPauseNanoseconds = 200;  // lets the running kernel's reads in between
  if (threadIdx.x + kWarp < blockDim.x) return;
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int blocks = gridDim.x * gridDim.y * gridDim.z;
  for (int stretch = block; stretch < prefetch.stretches; stretch += blocks) {
    for (const std::byte* matrix : prefetch.matrices) {
      if (matrix != nullptr && elect_one())
        prefetch_bulk(matrix + static_cast<size_t>(stretch) * Prefetch::kStride, prefetch.bytes);
    }
    __nanosleep(kPauseNanoseconds);
  }
#endif
}

template <Release kRelease>
WAYRA_DEVICE void wait_for_kernel_before(const Prefetch& prefetch) {
  prefetch_share(prefetch);
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  if constexpr (kRelease == Release::after_wait) release_next_kernel();
}

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kMaxThreads, Kernel::kBlocksPerMultiprocessor)
    kernel_entry(const __grid_constant__ Kernel kernel, const __grid_constant__ Prefetch prefetch) {
  if constexpr (Kernel::kRelease == Release::at_start) release_next_kernel();
  if constexpr (requires { kernel.prepare(); }) {
    const auto state = kernel.prepare();
    wait_for_kernel_before<Kernel::kRelease>(prefetch);
    kernel.run(state);
  } else {
    wait_for_kernel_before<Kernel::kRelease>(prefetch);
    kernel.run();
  }
}

template <class Kernel>
Launch make_launch(const Gpu& gpu, const Kernel& kernel, dim3 grid, int threads = Kernel::kMaxThreads,
                   size_t shared_bytes = 0) {
  Launch launch{reinterpret_cast<const void*>(kernel_entry<Kernel>), grid, threads, shared_bytes};
  launch.arguments.resize(sizeof kernel);
  std::memcpy(launch.arguments.data(), &kernel, sizeof kernel);
  configure_kernel(gpu, launch.function);
  return launch;
}

}  // namespace wayra::cuda
