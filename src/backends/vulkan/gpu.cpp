#include "backends/vulkan/gpu.h"

#include <algorithm>
#include <tuple>

#include "backends/portable/driver.h"
#include "base/error.h"

namespace wayra::vulkan {

Gpu::Gpu(const Hardware& hardware, std::string name) : hardware_(hardware), name_(std::move(name)) {
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = hardware.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  Features features = hardware.features;
  const VkPhysicalDeviceFeatures2 head = hardware.chain(features);
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &head,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(hardware.extensions.size()),
                                .ppEnabledExtensionNames = hardware.extensions.data()};
  check(vkCreateDevice(hardware.handle, &info, nullptr, &device_), "opening the device");
}

Gpu::~Gpu() { vkDestroyDevice(device_, nullptr); }

void Gpu::check(VkResult result, std::string_view doing, size_t bytes) const {
  if (result >= VK_SUCCESS) return;
  if (result == VK_ERROR_DEVICE_LOST) portable::fail_device_lost(name_, doing, result_name(result));
  if (bytes > 0) portable::fail_out_of_memory(name_, bytes, result_name(result));
  fail("{} failed while {} ({})", name_, doing, result_name(result));
}

// For the device, the largest heap of its own memory. For the host, cached memory, which alone is quick to read.
uint32_t Gpu::memory_type(uint32_t allowed, Place place) const {
  constexpr VkMemoryPropertyFlags kMappable =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const VkMemoryPropertyFlags needed = place == Place::host ? kMappable : +VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  const auto merit = [&](uint32_t index) {
    const VkMemoryType& type = hardware_.memory.memoryTypes[index];
    return std::tuple((allowed >> index & 1) != 0 && (type.propertyFlags & needed) == needed,
                      place == Place::host && (type.propertyFlags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) != 0,
                      hardware_.memory.memoryHeaps[type.heapIndex].size);
  };
  uint32_t best = 0;
  for (uint32_t index = 1; index < hardware_.memory.memoryTypeCount; ++index) {
    if (merit(index) > merit(best)) best = index;
  }
  return best;
}

Allocation Gpu::allocate(size_t bytes, Place place) const {
  const bool on_device = place == Place::device;
  constexpr std::string_view doing = "allocating memory";
  VkBufferUsageFlags usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  if (on_device)
    usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
             VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  Allocation result{.bytes = bytes};
  result.buffer = make(vkCreateBuffer, vkDestroyBuffer,
                       {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = bytes, .usage = usage}, doing, bytes);

  VkMemoryRequirements needs;
  vkGetBufferMemoryRequirements(device_, result.buffer.get(), &needs);
  const VkMemoryAllocateFlagsInfo addressed{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                            .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  result.memory = make(vkAllocateMemory, vkFreeMemory,
                       {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                        .pNext = on_device ? &addressed : nullptr,
                        .allocationSize = needs.size,
                        .memoryTypeIndex = memory_type(needs.memoryTypeBits, place)},
                       doing, bytes);
  check(vkBindBufferMemory(device_, result.buffer.get(), result.memory.get(), 0), doing);

  if (on_device) {
    const VkBufferDeviceAddressInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                         .buffer = result.buffer.get()};
    result.address = vkGetBufferDeviceAddress(device_, &info);
  } else {
    void* mapped = nullptr;
    check(vkMapMemory(device_, result.memory.get(), 0, VK_WHOLE_SIZE, 0, &mapped), doing);
    result.mapped = static_cast<std::byte*>(mapped);
  }
  return result;
}

MemoryUse Gpu::memory_use() const {
  const uint32_t heap = hardware_.memory.memoryTypes[memory_type(~0U, Place::device)].heapIndex;
  const size_t total = hardware_.memory.memoryHeaps[heap].size;
  if (!hardware_.has(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME)) return {total, total};
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 head{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, &budget};
  vkGetPhysicalDeviceMemoryProperties2(hardware_.handle, &head);
  return {total, budget.heapBudget[heap] - std::min(budget.heapBudget[heap], budget.heapUsage[heap])};
}

}  // namespace wayra::vulkan
