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
  const std::byte* weights[2] = {};  // the first matrix, and the second of a gated step
  size_t weight_bytes = 0;           // of both
  size_t weight_count = 0;
  bool receives = false;             // the kernel has `receive`
  bool reads_relayed_first = false;  // and only then any older inputs
  // Of a router, which `prepare` reads. They are all that it must wait for first.
  std::span<const float> logits;
  bool can_wait_late = false;         // `run` itself waits before it writes
  std::span<const float> late_input;  // what `run` reads before that wait
  int lag = 1;                        // with `waits_first`, the launches back to the one that it waits for
  // What it can take from a relay, and send to one. It writes every float of its outputs.
  std::vector<std::span<const float>> inputs, outputs;
  std::span<const float> state;  // any other floats that a sender writes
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

using Launches = std::span<Launch* const>;

inline bool has_role(Launches launches, ptrdiff_t index, Traffic::Role role) {
  return index >= 0 && index < std::ssize(launches) && launches[index]->traffic.role == role;
}

// With `overlap`, the kernel may start while the kernel before it runs, if the GPU allows that.
void enqueue(const Gpu& gpu, const Launch& launch, bool overlap = false);

// Lets a kernel use all of the shared memory of the GPU that is current.
void configure_kernel(const Gpu& gpu, const void* function);

}  // namespace wayra::cuda
