#pragma once

#include <cstring>

#include "backends/cuda/kernels/relay.cuh"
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
  at_start,    // the next kernel starts to fetch as soon as there is room for it
  after_wait,  // at most two kernels share the GPU
  by_kernel,   // it calls release_next_kernel itself
};

// A kernel is a struct of its arguments with `run()`, or with `prepare()` and `run(state)`. `prepare` overlaps the
// kernel before: it may read only what no earlier kernel of the program writes, such as weights, and write only shared
// memory. Activations are never read through __restrict__ or __ldg, which would let the compiler move the read above
// the wait.
//
// A kernel that takes part in relays has `prepare(overlap)`, `receive(state, relay)` and `run(state, relay)`. `receive`
// reads its inputs: if the relay `receives`, that comes before the wait, and must look until no value is missing.
// If it declares `can_wait_late`, `run` may begin before the wait, and must itself wait before it writes.
// With `is_busy(state, moment)` it declines prefetches while it needs memory itself.
struct KernelDefaults {
  static constexpr int kMaxThreads = 256;
  static constexpr int kBlocksPerMultiprocessor = 1;
  static constexpr Release kRelease = Release::at_start;

  template <class State>
  static WAYRA_DEVICE bool is_busy(const State& /*state*/, Overlap::Moment /*moment*/) {
    return false;
  }
};

WAYRA_DEVICE void wait_for_kernel_before() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

WAYRA_DEVICE int block_number() { return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
WAYRA_DEVICE int block_count() { return gridDim.x * gridDim.y * gridDim.z; }

WAYRA_DEVICE void prefetch_share(const Overlap& overlap, Overlap::Moment moment) {
  if (!kCompiledWithBulkCopies || (overlap.prefetch_moments >> moment & 1) == 0) return;
  const Prefetch& prefetch = overlap.prefetches[moment];
  const int warps = prefetch.pause == 0 ? blockDim.x / kWarp : 1;
  const int warp = blockDim.x / kWarp - 1 - warp_index();
#pragma unroll 1
  for (int stretch = warp * block_count() + block_number(); warp < warps && stretch < prefetch.stretches;
       stretch += warps * block_count()) {
    for (const std::byte* matrix : prefetch.matrices) {
      if (matrix != nullptr && elect_one())
        prefetch_bulk(matrix + static_cast<size_t>(stretch) * Prefetch::kStride, prefetch.bytes);
    }
    if (prefetch.pause != 0) __nanosleep(prefetch.pause);
  }
}

WAYRA_DEVICE void await_input(const Overlap& overlap) {
  if (overlap.has_input) return;
  if (!overlap.relay.receives) return wait_for_kernel_before();
  if (overlap.watched == nullptr) return;
  constexpr int kApart = 232;  // so that warps watch different blocks of the sender
  const int warp = (blockIdx.x + blockIdx.y) * kWarp + threadIdx.x / kWarp;
  while (__any_sync(kAllLanes, is_missing(look(overlap.watched + (warp * kApart & overlap.watched_mask))))) {
  }
}

WAYRA_DEVICE void refill_relay(const Overlap& overlap) {
  constexpr uint32_t kWord = Relay::kNotYetSent;
#pragma unroll 1
  for (int relay = 0; relay < 2; ++relay) {
    const int pieces = overlap.refilled_pieces[relay];
    if (pieces == 0) continue;
    const int64_t threads = int64_t{block_count()} * blockDim.x;
#pragma unroll 1
    for (int64_t i = int64_t{block_number()} * blockDim.x + threadIdx.x; i < pieces; i += threads) {
      reinterpret_cast<uint4*>(overlap.refilled[relay])[i] = {kWord, kWord, kWord, kWord};
    }
  }
}

template <class Kernel>
WAYRA_DEVICE void enter_relayed(const Kernel& kernel, const Overlap& overlap) {
  const auto release_if = [&](Overlap::Release when) {
    if (Kernel::kRelease == Release::at_start && overlap.release == when) release_next_kernel();
  };
  if (overlap.waits_first && !overlap.relay.receives) wait_for_kernel_before();
  release_if(Overlap::Release::at_start);
  const auto state = kernel.prepare(overlap);
  const auto prefetch_at = [&](Overlap::Moment moment) {
    if (!kernel.is_busy(state, moment)) prefetch_share(overlap, moment);
  };
  prefetch_at(Overlap::before_input);
  await_input(overlap);
  release_if(Overlap::Release::at_input);
  prefetch_at(Overlap::at_input);
  kernel.receive(state, overlap.relay);
  prefetch_at(Overlap::after_input);
  if (!overlap.relay.waits_late) wait_for_kernel_before();
  release_if(Overlap::Release::after_wait);
  kernel.run(state, overlap.relay);
  prefetch_at(Overlap::at_end);
  if (overlap.relay.waits_late) wait_for_kernel_before();
}

template <class Kernel>
WAYRA_DEVICE void enter_plain(const Kernel& kernel, const Overlap& overlap) {
  const auto wait = [] {
    wait_for_kernel_before();
    if constexpr (Kernel::kRelease == Release::after_wait) release_next_kernel();
  };
  if (overlap.waits_first) wait_for_kernel_before();
  if constexpr (Kernel::kRelease == Release::at_start) release_next_kernel();
  if constexpr (requires { kernel.prepare(); }) {
    const auto state = kernel.prepare();
    prefetch_share(overlap, Overlap::before_input);
    wait();
    kernel.run(state);
  } else {
    wait();
    kernel.run();
  }
}

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kMaxThreads, Kernel::kBlocksPerMultiprocessor)
    kernel_entry(const __grid_constant__ Kernel kernel, const __grid_constant__ Overlap overlap) {
  if constexpr (requires { &Kernel::receive; }) {
    enter_relayed(kernel, overlap);
  } else {
    enter_plain(kernel, overlap);
  }
  refill_relay(overlap);
}

template <class Kernel>
Launch make_launch(const Gpu& gpu, const Kernel& kernel, dim3 grid, int threads = Kernel::kMaxThreads,
                   size_t shared_bytes = 0) {
  Launch launch{reinterpret_cast<const void*>(kernel_entry<Kernel>), grid, threads, shared_bytes};
  if (Kernel::kRelease == Release::after_wait) launch.overlap.release = Overlap::Release::after_wait;
  launch.traffic.receives = requires { &Kernel::receive; };
  launch.arguments.resize(sizeof kernel);
  std::memcpy(launch.arguments.data(), &kernel, sizeof kernel);
  configure_kernel(gpu, launch.function);
  return launch;
}

}  // namespace wayra::cuda
