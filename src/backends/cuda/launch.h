#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <vector>

#include "backends/cuda/runtime.h"

namespace wayra::cuda {

inline constexpr int kMaxGridRows = 65535;  // a grid's second and third extents

// Weights of a later kernel, to be brought into the L2 cache while memory would otherwise be idle.
struct Prefetch {
  // The start of every stretch of this many bytes is fetched, so that all blocks of that kernel gain alike.
  static constexpr int kStride = 32 << 10;

  const std::byte* matrices[2] = {};
  int stretches = 0;  // of each matrix
  int bytes = 0;      // of each stretch
};

// A kernel call. Only make_launch (kernels/entry.cuh) makes one, so every kernel waits for the one before it.
struct Launch {
  const void* function = nullptr;
  dim3 grid;
  int threads = 0;
  size_t shared_bytes = 0;
  std::vector<std::byte> arguments;
  Prefetch prefetch;
  bool may_start_early = true;  // false if what it reads before its wait may still be changing
};

// With `overlap`, the kernel may start while the kernel before it runs, if the GPU allows that.
void enqueue(const Gpu& gpu, const Launch& launch, bool overlap = false);

// Lets a kernel use all of the shared memory of the GPU that is current.
void configure_kernel(const Gpu& gpu, const void* function);

}  // namespace wayra::cuda
