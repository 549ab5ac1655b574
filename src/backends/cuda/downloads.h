#pragma once

#include <future>
#include <memory>
#include <vector>

#include "backends/cuda/runtime.h"

namespace wayra::cuda {

// Copies to the host that can be awaited one by one, through pinned buffers that are used again.
class Downloads {
 public:
  explicit Downloads(const Gpu& gpu) : gpu_(gpu) {}

  std::future<std::vector<std::byte>> start(const std::byte* from, size_t bytes);

 private:
  struct Slot {
    PinnedMemory memory;
    size_t bytes = 0;
    Event arrived;
  };

  std::shared_ptr<Slot> idle_slot(size_t bytes);

  const Gpu& gpu_;
  std::vector<std::shared_ptr<Slot>> slots_;  // a slot is idle when no future shares it
};

}  // namespace wayra::cuda
