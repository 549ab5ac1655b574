#pragma once

#include <deque>
#include <future>
#include <span>
#include <vector>

#include "backends/portable/stage_pool.h"
#include "backends/vulkan/gpu.h"

namespace wayra::vulkan {

// A command buffer with a pool of its own.
class Commands {
 public:
  explicit Commands(const Gpu& gpu);

  VkCommandBuffer handle() const { return handle_; }

  // Forgets what was recorded before.
  void begin(VkCommandBufferUsageFlags usage);
  void end();

  // What follows in stage `to` waits for all that came before in the stages `from`, and sees what it wrote.
  void barrier(VkPipelineStageFlags from, VkPipelineStageFlags to, VkAccessFlags more_accesses = 0);

 private:
  const Gpu* gpu_;
  Owned<VkCommandPool> pool_;
  VkCommandBuffer handle_ = VK_NULL_HANDLE;
};

inline constexpr VkPipelineStageFlags kKernels = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
inline constexpr VkPipelineStageFlags kCopies = VK_PIPELINE_STAGE_TRANSFER_BIT;

// Runs copies and recorded commands in the order of the calls. Copies gather until something is submitted.
class Queue {
 public:
  explicit Queue(const Gpu& gpu);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { drain(); }

  void zero(const Allocation& to);
  void upload(const Allocation& to, size_t offset, std::span<const std::byte> bytes);
  std::future<std::vector<std::byte>> download(const Allocation& from, size_t offset, size_t bytes);

  // `recorded`, if any, follows the copies so far. It must begin with a barrier.
  void submit(const Commands* recorded = nullptr);
  void finish();

  // As `finish`, before something is freed. A device that has failed uses nothing any more.
  void drain() noexcept;

 private:
  // A ticket is the count of submissions after which its holder is done with.
  struct Batch {
    Commands commands;
    uint64_t ticket = 0;
  };
  struct Staging {
    Allocation memory;
    uint64_t ticket = 0;
  };

  Commands& next_copy();
  std::shared_ptr<Staging> staging_for(size_t bytes);
  uint64_t completed() const;
  void wait(uint64_t ticket) const;

  const Gpu& gpu_;
  VkQueue queue_ = VK_NULL_HANDLE;
  Owned<VkSemaphore> timeline_;
  uint64_t submitted_ = 0;
  std::deque<Batch> batches_;  // the oldest first
  bool gathering_ = false;     // into the last batch
  portable::StagePool<Staging> staging_;
};

}  // namespace wayra::vulkan
