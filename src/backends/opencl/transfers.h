#pragma once

#include <cstddef>
#include <future>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/opencl/api.h"
#include "backends/portable/stage_pool.h"

namespace wayra::opencl {

// A byte of a buffer.
struct Place {
  cl_mem buffer = nullptr;
  size_t offset = 0;
};

// Copies between the host and the device. Small ones pass through pinned memory, so that they wait for nothing.
class Transfers {
 public:
  Transfers(std::string device, cl_context context, cl_command_queue queue)
      : device_(std::move(device)), context_(context), queue_(queue) {}

  void upload(Place to, std::span<const std::byte> bytes);
  std::future<std::vector<std::byte>> download(Place from, size_t bytes);

 private:
  struct Stage;

  std::shared_ptr<Stage> idle_stage();

  std::string device_;
  cl_context context_;
  cl_command_queue queue_;
  portable::StagePool<Stage> stages_;
};

}  // namespace wayra::opencl
