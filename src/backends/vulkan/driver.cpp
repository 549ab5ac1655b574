#include "backends/portable/driver.h"

#include <algorithm>
#include <bit>
#include <map>

#include "backends/vulkan/recording.h"
#include "base/error.h"
#include "base/portable.h"

namespace wayra::vulkan {
namespace {

using portable::Address;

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
          .cooperative_matrix = hardware.matrix.m > 0 && width >= std::max(hardware.matrix.m, 8) && threads >= 256};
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

  std::unique_ptr<portable::Recording> record(std::vector<portable::Launch> launches) override {
    return make_recording(gpu_, queue_, pipelines_, std::move(launches));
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
