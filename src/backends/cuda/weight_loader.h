#pragma once

#include <array>
#include <memory>
#include <span>

#include "backends/cuda/runtime.h"
#include "base/thread_pool.h"
#include "quant/host_tensor.h"

namespace wayra::cuda {

// Brings matrices from the host to the GPU a piece at a time. While several threads copy one piece into pinned memory,
// the piece before crosses the bus and is repacked.
class WeightLoader {
 public:
  WeightLoader(const Gpu& gpu, int threads);
  WeightLoader(const WeightLoader&) = delete;
  WeightLoader& operator=(const WeightLoader&) = delete;
  ~WeightLoader();

  std::unique_ptr<Buffer> load(const HostTensor& matrix);

 private:
  struct Stage {
    PinnedMemory memory;
    Event sent;
  };

  void send(std::span<const std::byte> bytes, std::byte* destination, bool mapped);

  const Gpu& gpu_;
  ThreadPool pool_;
  std::array<Stage, 3> stages_;
  size_t next_stage_ = 0;
  std::unique_ptr<DeviceMemory> file_rows_;
};

}  // namespace wayra::cuda
