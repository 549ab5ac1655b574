#include "backends/cuda/runtime.h"

#include <algorithm>

#include "base/error.h"
#include "base/portable.h"

namespace wayra::cuda {
namespace {

std::byte* allocate_on(const Gpu& gpu, size_t bytes) {
  void* address = nullptr;
  const cudaError_t status = cudaMallocAsync(&address, std::max<size_t>(bytes, 1), gpu.stream);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail("cuda{} has no room for {} MiB more; use a smaller context (-c), a smaller model, or -dev cpu", gpu.index,
         ceil_div<size_t>(bytes, size_t{1} << 20));
  }
  check(status, "allocating memory");
  return static_cast<std::byte*>(address);
}

}  // namespace

void check(cudaError_t status, std::string_view doing) {
  if (status != cudaSuccess) fail("CUDA failed while {}: {}", doing, cudaGetErrorString(status));
}

Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "creating an event");
  return Event(event);
}

PinnedMemory allocate_pinned(size_t bytes) {
  void* address = nullptr;
  check(cudaHostAlloc(&address, bytes, cudaHostAllocMapped), "allocating pinned host memory");
  return PinnedMemory(static_cast<std::byte*>(address));
}

void make_current(const Gpu& gpu) { check(cudaSetDevice(gpu.index), "opening the GPU"); }

void record(const Gpu& gpu, const Event& event) { check(cudaEventRecord(event.get(), gpu.stream), "queuing work"); }

void await(const Event& event) { check(cudaEventSynchronize(event.get()), "running queued work"); }

double seconds_between(const Event& start, const Event& end) {
  await(end);
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "timing work");
  return milliseconds / 1e3;
}

DeviceMemory::DeviceMemory(const Gpu& gpu, size_t bytes, bool is_weight)
    : Buffer(allocate_on(gpu, bytes), bytes, is_weight), stream_(gpu.stream) {}

DeviceMemory::~DeviceMemory() { cudaFreeAsync(address(), stream_); }

std::unique_ptr<DeviceMemory> allocate_zeroed(const Gpu& gpu, size_t bytes) {
  auto memory = std::make_unique<DeviceMemory>(gpu, bytes);
  check(cudaMemsetAsync(memory->address(), 0, bytes, gpu.stream), "clearing memory");
  return memory;
}

}  // namespace wayra::cuda
