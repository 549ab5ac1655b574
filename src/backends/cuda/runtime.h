#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string_view>

#include "base/owned.h"
#include "wayra/buffer.h"

namespace wayra::cuda {

// Throws an Error that says what was being done and what CUDA answered.
void check(cudaError_t status, std::string_view doing);

using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using PinnedMemory = Owned<std::byte*, cudaFreeHost>;

Event make_event(unsigned flags = cudaEventDisableTiming);
PinnedMemory allocate_pinned(size_t bytes);

// One GPU, the stream that orders all its work, and the instructions that kernels may use on it.
struct Gpu {
  int index = 0;
  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  int block_shared_bytes = 0;  // the most that one block can have
  bool tf32 = false;
  bool bulk_copies = false;
  bool wgmma = false;
  bool pdl = false;
  bool deterministic = false;
};

// Directs this thread's calls to the GPU.
void make_current(const Gpu& gpu);

void record(const Gpu& gpu, const Event& event);
void await(const Event& event);
double seconds_between(const Event& start, const Event& end);  // waits for `end`

// Allocated and freed in the order of the GPU's stream.
class DeviceMemory : public Buffer {
 public:
  DeviceMemory(const Gpu& gpu, size_t bytes, bool is_weight = false);
  ~DeviceMemory() override;

 private:
  cudaStream_t stream_;
};

std::unique_ptr<DeviceMemory> allocate_zeroed(const Gpu& gpu, size_t bytes);

}  // namespace wayra::cuda
