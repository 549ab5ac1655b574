#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cuda/overlap.h"
#include "backends/cuda/runtime.h"

namespace wayra::cuda {

inline constexpr int kMaxGridRows = 65535;  // a grid's second and third extents

// What plan_overlap needs to know of a kernel.
struct Traffic {
  enum class Role : uint8_t { other, product, attention };

  Role role = Role::other;
  const std::byte* weights[2] = {};   // the first matrix, and the second of a gated step
  size_t weight_bytes = 0;            // of both
  bool receives = false;              // the kernel has `receive`
  bool prepares_from_inputs = false;  // they are all that it must wait for first
  // What it can take from a relay, and send to one. It writes every float of its outputs.
  std::vector<std::span<const float>> inputs, outputs;
};

// A kernel call. Only make_launch (kernels/entry.cuh) makes one, so every kernel waits for the one before it.
struct Launch {
  const void* function = nullptr;
  dim3 grid;
  int threads = 0;
  size_t shared_bytes = 0;
  std::vector<std::byte> arguments;

  Traffic traffic;
  Overlap overlap;
};

// With `overlap`, the kernel may start while the kernel before it runs, if the GPU allows that.
void enqueue(const Gpu& gpu, const Launch& launch, bool overlap = false);

// Lets a kernel use all of the shared memory of the GPU that is current.
void configure_kernel(const Gpu& gpu, const void* function);

}  // namespace wayra::cuda
