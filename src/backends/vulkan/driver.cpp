#include "backends/portable/driver.h"

#include <algorithm>
#include <bit>
#include <map>

#include "backends/vulkan/pipelines.h"
#include "backends/vulkan/queue.h"
#include "base/error.h"
#include "base/portable.h"

namespace wayra::vulkan {
namespace {

using portable::Address;
using portable::Launch;

// Kernel drivers reset a GPU that spends seconds on one submission. Threads are a rough measure of the time.
constexpr int64_t kSubmittedThreadsOfUnit = 1 << 16;
constexpr size_t kUniformAlignment = 256;  // the most that a device may ask for

int64_t threads_of(const Launch& launch) {
  return int64_t{launch.variant.threads} * launch.groups[0] * launch.groups[1] * launch.groups[2];
}

// The launches in command buffers, which are recorded once.
class VulkanRecording final : public portable::Recording {
 public:
  VulkanRecording(const Gpu& gpu, Queue& queue, Pipelines& pipelines, std::vector<Launch> launches)
      : gpu_(gpu), queue_(queue), pipelines_(pipelines), launches_(std::move(launches)) {
    pipelines.build(launches_);
    place_uniforms();
    try {
      parts_ = record(VK_NULL_HANDLE);
    } catch (...) {
      queue_.drain();  // of the uniforms
      throw;
    }
  }

  ~VulkanRecording() override { queue_.drain(); }

  void run() override {
    for (const Commands& part : parts_) queue_.submit(&part);
  }

  std::vector<double> profile() override {
    const uint32_t bits = gpu_.hardware().timestamp_bits;
    require(bits > 0, "{} has no clock to time its kernels with", gpu_.name());
    std::vector<uint64_t> ticks(launches_.size() + 1);
    const auto count = static_cast<uint32_t>(ticks.size());
    const auto clock = gpu_.make(
        vkCreateQueryPool, vkDestroyQueryPool,
        {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = count},
        "timing kernels");
    const std::vector<Commands> parts = record(clock.get());
    for (const Commands& part : parts) queue_.submit(&part);
    queue_.finish();
    gpu_.check(vkGetQueryPoolResults(gpu_.device(), clock.get(), 0, count, std::span(ticks).size_bytes(), ticks.data(),
                                     sizeof(uint64_t), VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
               "timing kernels");
    const double tick = gpu_.hardware().properties.limits.timestampPeriod * 1e-9;
    std::vector<double> seconds(launches_.size());
    for (size_t i = 0; i < seconds.size(); ++i) {
      seconds[i] = static_cast<double>((ticks[i + 1] - ticks[i]) & (~uint64_t{0} >> (64 - bits))) * tick;
    }
    return seconds;
  }

 private:
  // Parameters that are too large to push lie in one buffer, which a launch binds at its own offset.
  void place_uniforms() {
    std::vector<uint64_t> words;
    for (const Launch& launch : launches_) {
      offsets_.push_back(static_cast<uint32_t>(std::span(words).size_bytes()));
      if (pipelines_.pushes(launch)) continue;
      words.insert(words.end(), launch.parameters.begin(), launch.parameters.end());
      words.resize(round_up(words.size(), kUniformAlignment / sizeof(uint64_t)));
    }
    if (words.empty()) return;
    uniforms_ = gpu_.allocate(std::span(words).size_bytes() + portable::kMaxParameterBytes, Place::device);

    constexpr VkDescriptorPoolSize kSize{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
    pool_ = gpu_.make(vkCreateDescriptorPool, vkDestroyDescriptorPool,
                      {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                       .maxSets = 1,
                       .poolSizeCount = 1,
                       .pPoolSizes = &kSize},
                      "recording commands");
    VkDescriptorSetLayout layout = pipelines_.set_layout();
    const VkDescriptorSetAllocateInfo info{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                           .descriptorPool = pool_.get(),
                                           .descriptorSetCount = 1,
                                           .pSetLayouts = &layout};
    gpu_.check(vkAllocateDescriptorSets(gpu_.device(), &info, &set_), "recording commands");
    const VkDescriptorBufferInfo buffer{uniforms_.buffer.get(), 0, portable::kMaxParameterBytes};
    const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .dstSet = set_,
                                     .descriptorCount = 1,
                                     .descriptorType = kSize.type,
                                     .pBufferInfo = &buffer};
    vkUpdateDescriptorSets(gpu_.device(), 1, &write, 0, nullptr);
    queue_.upload(uniforms_, 0, std::as_bytes(std::span(words)));
  }

  // With a `clock`, it notes the time at the start and after each launch.
  std::vector<Commands> record(VkQueryPool clock) const {
    std::vector<Commands> parts;
    const auto count = static_cast<uint32_t>(launches_.size());
    for (uint32_t i = 0; i < count;) {
      Commands& part = parts.emplace_back(gpu_);
      part.begin(VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT);
      part.barrier(kKernels | kCopies, kKernels, VK_ACCESS_UNIFORM_READ_BIT);
      if (clock != VK_NULL_HANDLE && i == 0) {
        vkCmdResetQueryPool(part.handle(), clock, 0, count + 1);
        vkCmdWriteTimestamp(part.handle(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, clock, 0);
      }
      for (int64_t threads = 0; i < count && threads < kSubmittedThreadsOfUnit * gpu_.hardware().compute_units; ++i) {
        if (threads > 0 && (!launches_[i].independent || clock != VK_NULL_HANDLE)) part.barrier(kKernels, kKernels);
        dispatch(part.handle(), i);
        if (clock != VK_NULL_HANDLE)
          vkCmdWriteTimestamp(part.handle(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, clock, i + 1);
        threads += threads_of(launches_[i]);
      }
      part.end();
    }
    return parts;
  }

  void dispatch(VkCommandBuffer commands, size_t index) const {
    const Launch& launch = launches_[index];
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_.of(launch));
    if (pipelines_.pushes(launch)) {
      vkCmdPushConstants(commands, pipelines_.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         static_cast<uint32_t>(std::span(launch.parameters).size_bytes()), launch.parameters.data());
    } else {
      vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_.layout(), 0, 1, &set_, 1,
                              &offsets_[index]);
    }
    vkCmdDispatch(commands, launch.groups[0], launch.groups[1], launch.groups[2]);
  }

  const Gpu& gpu_;
  Queue& queue_;
  const Pipelines& pipelines_;
  std::vector<Launch> launches_;
  std::vector<uint32_t> offsets_;  // into the uniforms, for each launch
  Allocation uniforms_;
  Owned<VkDescriptorPool> pool_;
  VkDescriptorSet set_ = VK_NULL_HANDLE;
  std::vector<Commands> parts_;
};

portable::Limits limits_of(const Gpu& gpu, const DeviceInfo& info, const DeviceOptions& options) {
  const Hardware& hardware = gpu.hardware();
  const VkPhysicalDeviceLimits& limits = hardware.properties.limits;
  const int width = portable::choose_subgroup_width(info, options.subgroup_width);
  uint32_t threads = std::min({limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], 1024U});
  if (width > 1) threads = std::min(threads, std::min(hardware.most_subgroups, threads) * width);
  return {.max_threads = static_cast<int>(std::bit_floor(threads)),
          .shared_words = static_cast<int>(limits.maxComputeSharedMemorySize / sizeof(uint32_t)),
          .subgroup_width = width,
          .compute_units = hardware.compute_units,
          .max_allocation = (hardware.largest_allocation / kBufferAlignment - 1) * kBufferAlignment,
          .software = hardware.is_software(),
          .cooperative_matrix = hardware.matrix.m > 0 && width >= std::max(hardware.matrix.m, 8) && threads >= 256,
          .reads_formats = hardware.is_software()};
}

DeviceInfo info_of(const Gpu& gpu) {
  const Hardware& hardware = gpu.hardware();
  const MemoryUse memory = gpu.memory_use();
  return {.name = gpu.name(),
          .description = fmt::format("{}, {}", &hardware.properties.deviceName[0], hardware.driver),
          .total_bytes = memory.total,
          .free_bytes = memory.free,
          .f16_arithmetic = hardware.features.v12.shaderFloat16 != 0,
          .subgroup_widths = hardware.subgroup_widths,
          .asynchronous = true,
          .software = hardware.is_software()};
}

class VulkanDriver final : public portable::Driver {
 public:
  VulkanDriver(int index, const DeviceOptions& options)
      : gpu_(usable_hardware().at(index), fmt::format("vulkan{}", index)),
        info_(info_of(gpu_)),
        limits_(limits_of(gpu_, info_, options)),
        pipelines_(gpu_, limits_.subgroup_width, portable::program_cache("vulkan")),
        queue_(gpu_) {}

  const DeviceInfo& info() const override { return info_; }
  const portable::Limits& limits() const override { return limits_; }

  // Vulkan promises less alignment than is wanted.
  Address allocate(size_t bytes) override {
    Allocation allocation = gpu_.allocate(bytes + kBufferAlignment, Place::device);
    const VkDeviceAddress address = allocation.address;
    queue_.zero(allocations_.emplace(address, std::move(allocation)).first->second);
    return {round_up<VkDeviceAddress>(address, kBufferAlignment)};
  }

  void release(Address memory) override {
    queue_.drain();
    allocations_.erase(holder_of(memory).address);
  }

  void upload(Address to, std::span<const std::byte> bytes) override {
    const Allocation& allocation = holder_of(to);
    queue_.upload(allocation, to.bits - allocation.address, bytes);
  }

  std::future<std::vector<std::byte>> download(Address from, size_t bytes) override {
    const Allocation& allocation = holder_of(from);
    return queue_.download(allocation, from.bits - allocation.address, bytes);
  }

  std::unique_ptr<portable::Recording> record(std::vector<Launch> launches) override {
    return std::make_unique<VulkanRecording>(gpu_, queue_, pipelines_, std::move(launches));
  }

 private:
  const Allocation& holder_of(Address address) const {
    return std::prev(allocations_.upper_bound(address.bits))->second;
  }

  Gpu gpu_;
  DeviceInfo info_;
  portable::Limits limits_;
  Pipelines pipelines_;
  std::map<VkDeviceAddress, Allocation> allocations_;
  Queue queue_;  // the first to go, since it waits for the work that uses the others
};

int count_devices() { return static_cast<int>(usable_hardware().size()); }

std::unique_ptr<Device> open(int index, const DeviceOptions& options) {
  return portable::make_device(std::make_unique<VulkanDriver>(index, options), options);
}

}  // namespace
}  // namespace wayra::vulkan

extern "C" const wayra::Backend* wayra_backend() {
  static constexpr wayra::Backend kBackend{wayra::vulkan::count_devices, wayra::vulkan::open};
  return &kBackend;
}
