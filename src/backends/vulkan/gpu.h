#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>

#include "backends/vulkan/hardware.h"

namespace wayra::vulkan {

template <class Handle>
struct Destroyer {
  VkDevice device = VK_NULL_HANDLE;
  void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*) = nullptr;

  void operator()(Handle handle) const { destroy(device, handle, nullptr); }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle>>;

// A buffer with an allocation of its own. Kernels reach it by address, so no limit on a binding applies.
struct Allocation {
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  size_t bytes = 0;
  VkDeviceAddress address = 0;  // of device memory
  std::byte* mapped = nullptr;  // of host memory
};

enum class Place : uint8_t { device, host };

struct MemoryUse {
  size_t total, free;
};

// A logical device. It outlives all that it makes.
class Gpu {
 public:
  Gpu(const Hardware& hardware, std::string name);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  const Hardware& hardware() const { return hardware_; }
  const std::string& name() const { return name_; }
  VkDevice device() const { return device_; }

  // Throws an Error that names the cause, unless `result` is a success. `bytes` is how much memory was asked for.
  void check(VkResult result, std::string_view doing, size_t bytes = 0) const;

  template <class Info, class Handle>
  Owned<Handle> make(VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
                     void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*),
                     const std::type_identity_t<Info>& info, std::string_view doing, size_t bytes = 0) const {
    Handle handle = VK_NULL_HANDLE;
    check(create(device_, &info, nullptr, &handle), doing, bytes);
    return {handle, {device_, destroy}};
  }

  Allocation allocate(size_t bytes, Place place) const;
  MemoryUse memory_use() const;

 private:
  uint32_t memory_type(uint32_t allowed, Place place) const;

  const Hardware& hardware_;
  std::string name_;
  VkDevice device_ = VK_NULL_HANDLE;
};

}  // namespace wayra::vulkan
