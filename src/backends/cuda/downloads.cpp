#include "backends/cuda/downloads.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/cuda/plain.h"

namespace wayra::cuda {
namespace {

constexpr size_t kKernelCopyBytes = 4096;  // up to which a kernel is quicker than the copy engine

}  // namespace

std::shared_ptr<Downloads::Slot> Downloads::idle_slot(size_t bytes) {
  auto found = std::ranges::find_if(slots_, [](const auto& slot) { return slot.use_count() == 1; });
  if (found == slots_.end()) found = slots_.insert(found, std::make_shared<Slot>(Slot{.arrived = make_event()}));
  Slot& slot = **found;
  if (slot.bytes < std::max<size_t>(bytes, 1)) {
    await(slot.arrived);
    const size_t size = std::bit_ceil(std::max(bytes, kKernelCopyBytes));
    slot.memory = allocate_pinned(size);
    slot.bytes = size;
  }
  return *found;
}

std::future<std::vector<std::byte>> Downloads::start(const std::byte* from, size_t bytes) {
  std::shared_ptr<Slot> slot = idle_slot(bytes);
  if (bytes <= kKernelCopyBytes) {
    enqueue(gpu_, copy_bytes(gpu_, slot->memory.get(), from, bytes));
  } else {
    check(cudaMemcpyAsync(slot->memory.get(), from, bytes, cudaMemcpyDeviceToHost, gpu_.stream), "copying to the host");
  }
  record(gpu_, slot->arrived);
  return std::async(std::launch::deferred, [slot = std::move(slot), bytes] {
    await(slot->arrived);
    return std::vector(slot->memory.get(), slot->memory.get() + bytes);
  });
}

}  // namespace wayra::cuda
