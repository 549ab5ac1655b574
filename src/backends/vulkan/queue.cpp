#include "backends/vulkan/queue.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace wayra::vulkan {
namespace {

constexpr size_t kInlineBytes = 65536;    // the most that a command buffer can carry itself
constexpr size_t kChunkBytes = 16 << 20;  // of a large upload, so that copying into one overlaps sending another
constexpr int kStagingInFlight = 4;

VkAccessFlags writes_of(VkPipelineStageFlags stages) {
  return ((stages & kKernels) != 0 ? VK_ACCESS_SHADER_WRITE_BIT : 0) |
         ((stages & kCopies) != 0 ? VK_ACCESS_TRANSFER_WRITE_BIT : 0);
}

VkAccessFlags accesses_of(VkPipelineStageFlags stage) {
  if (stage == VK_PIPELINE_STAGE_HOST_BIT) return VK_ACCESS_HOST_READ_BIT;
  return writes_of(stage) | (stage == kKernels ? VK_ACCESS_SHADER_READ_BIT : VK_ACCESS_TRANSFER_READ_BIT);
}

}  // namespace

Commands::Commands(const Gpu& gpu)
    : gpu_(&gpu),
      pool_(gpu.make(
          vkCreateCommandPool, vkDestroyCommandPool,
          {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = gpu.hardware().queue_family},
          "making a command buffer")) {
  const VkCommandBufferAllocateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool_.get(), .commandBufferCount = 1};
  gpu.check(vkAllocateCommandBuffers(gpu.device(), &info, &handle_), "making a command buffer");
}

void Commands::begin(VkCommandBufferUsageFlags usage) {
  gpu_->check(vkResetCommandPool(gpu_->device(), pool_.get(), 0), "recording commands");
  const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, .flags = usage};
  gpu_->check(vkBeginCommandBuffer(handle_, &info), "recording commands");
}

void Commands::end() { gpu_->check(vkEndCommandBuffer(handle_), "recording commands"); }

void Commands::barrier(VkPipelineStageFlags from, VkPipelineStageFlags to, VkAccessFlags more_accesses) {
  const VkMemoryBarrier memory{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = writes_of(from),
                               .dstAccessMask = accesses_of(to) | more_accesses};
  vkCmdPipelineBarrier(handle_, from, to, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

Queue::Queue(const Gpu& gpu) : gpu_(gpu) {
  vkGetDeviceQueue(gpu.device(), gpu.hardware().queue_family, 0, &queue_);
  const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                       .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  timeline_ = gpu.make(vkCreateSemaphore, vkDestroySemaphore,
                       {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &type}, "making a semaphore");
}

void Queue::zero(const Allocation& to) { vkCmdFillBuffer(next_copy().handle(), to.buffer.get(), 0, VK_WHOLE_SIZE, 0); }

void Queue::upload(const Allocation& to, size_t offset, std::span<const std::byte> bytes) {
  if (bytes.size() <= kInlineBytes && bytes.size() % 4 == 0 && offset % 4 == 0) {
    vkCmdUpdateBuffer(next_copy().handle(), to.buffer.get(), offset, bytes.size(), bytes.data());
    return;
  }
  for (size_t done = 0; done < bytes.size(); done += kChunkBytes) {
    const VkBufferCopy region{.dstOffset = offset + done, .size = std::min(kChunkBytes, bytes.size() - done)};
    const std::shared_ptr<Staging> staging = staging_for(region.size);
    std::memcpy(staging->memory.mapped, bytes.data() + done, region.size);
    vkCmdCopyBuffer(next_copy().handle(), staging->memory.buffer.get(), to.buffer.get(), 1, &region);
    submit();
    staging->ticket = submitted_;
  }
}

std::future<std::vector<std::byte>> Queue::download(const Allocation& from, size_t offset, size_t bytes) {
  std::shared_ptr<Staging> staging = staging_for(bytes);
  Commands& commands = next_copy();
  const VkBufferCopy region{.srcOffset = offset, .size = bytes};
  vkCmdCopyBuffer(commands.handle(), from.buffer.get(), staging->memory.buffer.get(), 1, &region);
  commands.barrier(kCopies, VK_PIPELINE_STAGE_HOST_BIT);
  submit();
  staging->ticket = submitted_;
  return std::async(std::launch::deferred, [this, staging = std::move(staging), bytes] {
    wait(staging->ticket);
    return std::vector(staging->memory.mapped, staging->memory.mapped + bytes);
  });
}

void Queue::submit(const Commands* recorded) {
  std::vector<VkCommandBuffer> buffers;
  const uint64_t ticket = submitted_ + 1;
  if (std::exchange(gathering_, false)) {
    batches_.back().commands.end();
    batches_.back().ticket = ticket;
    buffers.push_back(batches_.back().commands.handle());
  }
  if (recorded != nullptr) buffers.push_back(recorded->handle());
  if (buffers.empty()) return;
  const VkTimelineSemaphoreSubmitInfo signal{.sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                             .signalSemaphoreValueCount = 1,
                                             .pSignalSemaphoreValues = &ticket};
  VkSemaphore timeline = timeline_.get();
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .pNext = &signal,
                          .commandBufferCount = static_cast<uint32_t>(buffers.size()),
                          .pCommandBuffers = buffers.data(),
                          .signalSemaphoreCount = 1,
                          .pSignalSemaphores = &timeline};
  gpu_.check(vkQueueSubmit(queue_, 1, &info, VK_NULL_HANDLE), "submitting work");
  submitted_ = ticket;
}

void Queue::finish() {
  submit();
  wait(submitted_);
}

void Queue::drain() noexcept {
  try {
    finish();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call that can throw reports it
  }
}

Commands& Queue::next_copy() {
  if (!gathering_) {
    if (!batches_.empty() && batches_.front().ticket <= completed()) {
      batches_.push_back(std::move(batches_.front()));
      batches_.pop_front();
    } else {
      batches_.push_back({Commands(gpu_)});
    }
    batches_.back().commands.begin(VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT);
    gathering_ = true;
  }
  batches_.back().commands.barrier(kKernels | kCopies, kCopies);
  return batches_.back().commands;
}

std::shared_ptr<Queue::Staging> Queue::staging_for(size_t bytes) {
  auto staging = staging_.take(kStagingInFlight, [&](const Staging& one) { return one.ticket <= completed(); });
  wait(staging->ticket);
  const size_t size = bytes > kChunkBytes ? bytes : std::bit_ceil(std::max(bytes, kInlineBytes));
  if (staging->memory.bytes < bytes) staging->memory = gpu_.allocate(size, Place::host);
  return staging;
}

uint64_t Queue::completed() const {
  uint64_t ticket = 0;
  gpu_.check(vkGetSemaphoreCounterValue(gpu_.device(), timeline_.get(), &ticket), "asking how far the device is");
  return ticket;
}

void Queue::wait(uint64_t ticket) const {
  VkSemaphore timeline = timeline_.get();
  const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &timeline,
                                 .pValues = &ticket};
  gpu_.check(vkWaitSemaphores(gpu_.device(), &info, UINT64_MAX), "waiting for the device");
}

}  // namespace wayra::vulkan
