#include "backends/opencl/transfers.h"

#include <cstring>

namespace wayra::opencl {
namespace {

constexpr size_t kStageBytes = size_t{256} << 10;
constexpr int kEnoughStages = 32;  // beyond which a copy waits for an earlier one

bool has_ended(const Event& event) {
  cl_int state = CL_COMPLETE;
  if (event) clGetEventInfo(event.get(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, nullptr);
  return state <= CL_COMPLETE;
}

}  // namespace

// Host memory that lasts until the copy that uses it has ended.
struct Transfers::Stage {
  ~Stage() {
    if (cl_event event = copied.get()) clWaitForEvents(1, &event);
    if (!pinned || data == nullptr) return;
    clEnqueueUnmapMemObject(queue.get(), pinned.get(), data, 0, nullptr, nullptr);
    clFinish(queue.get());  // or a driver's thread may still be at it while the process exits
  }

  Queue queue;
  Memory pinned;
  std::vector<std::byte> pageable;
  std::byte* data = nullptr;
  Event copied;
};

std::shared_ptr<Transfers::Stage> Transfers::idle_stage() {
  auto stage = stages_.take(kEnoughStages, [](const Stage& one) { return has_ended(one.copied); });
  if (stage->copied) await(stage->copied, device_);
  if (stage->data != nullptr) return stage;
  clRetainCommandQueue(queue_);
  stage->queue.reset(queue_);
  cl_int status = CL_SUCCESS;
  stage->pinned.reset(clCreateBuffer(context_, CL_MEM_ALLOC_HOST_PTR, kStageBytes, nullptr, &status));
  check(status, device_, "allocating host memory");
  stage->data = static_cast<std::byte*>(clEnqueueMapBuffer(
      queue_, stage->pinned.get(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, kStageBytes, 0, nullptr, nullptr, &status));
  check(status, device_, "mapping host memory");
  return stage;
}

void Transfers::upload(Place to, std::span<const std::byte> bytes) {
  if (bytes.size() > kStageBytes) {
    return check(
        clEnqueueWriteBuffer(queue_, to.buffer, CL_TRUE, to.offset, bytes.size(), bytes.data(), 0, nullptr, nullptr),
        device_, "copying to it");
  }
  const std::shared_ptr<Stage> stage = idle_stage();
  std::memcpy(stage->data, bytes.data(), bytes.size());
  cl_event copied = nullptr;
  check(clEnqueueWriteBuffer(queue_, to.buffer, CL_FALSE, to.offset, bytes.size(), stage->data, 0, nullptr, &copied),
        device_, "copying to it");
  stage->copied.reset(copied);
}

std::future<std::vector<std::byte>> Transfers::download(Place from, size_t bytes) {
  const bool large = bytes > kStageBytes;
  std::shared_ptr<Stage> stage = large ? std::make_shared<Stage>() : idle_stage();
  if (large) {
    stage->pageable.resize(bytes);
    stage->data = stage->pageable.data();
  }
  cl_event copied = nullptr;
  check(clEnqueueReadBuffer(queue_, from.buffer, CL_FALSE, from.offset, bytes, stage->data, 0, nullptr, &copied),
        device_, "copying from it");
  stage->copied.reset(copied);
  check(clFlush(queue_), device_, "copying from it");
  return std::async(std::launch::deferred, [stage = std::move(stage), bytes, large, device = device_] {
    await(stage->copied, device);
    return large ? std::move(stage->pageable) : std::vector(stage->data, stage->data + bytes);
  });
}

}  // namespace wayra::opencl
