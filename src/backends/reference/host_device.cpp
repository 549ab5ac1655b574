#include "backends/reference/host_device.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>

#include "base/cgroup.h"
#include "base/error.h"

namespace wayra {
namespace {

void check_range(const Buffer& buffer, size_t offset, size_t bytes) {
  require(offset <= buffer.bytes() && bytes <= buffer.bytes() - offset,
          "a copy of {} bytes at offset {} does not fit a buffer of {}", bytes, offset, buffer.bytes());
}

size_t system_pages_in_bytes(int name) {
  return static_cast<size_t>(sysconf(name)) * static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

// Counts the page cache too, which the kernel gives up on demand.
size_t available_bytes() {
  std::ifstream table("/proc/meminfo");
  std::string key;
  for (size_t kilobytes = 0; table >> key >> kilobytes;) {
    if (key == "MemAvailable:") return kilobytes * 1024;
    table.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return system_pages_in_bytes(_SC_AVPHYS_PAGES);
}

}  // namespace

std::unique_ptr<HostBuffer> HostBuffer::allocate(size_t bytes, bool is_weight) {
  size_t room = bytes + kBufferAlignment;
  void* memory = room > bytes ? std::calloc(room, 1) : nullptr;
  require(memory != nullptr, "cannot allocate {} MiB of host memory", bytes >> 20);
  std::shared_ptr<void> owner(memory, std::free);
  auto* address = static_cast<std::byte*>(std::align(kBufferAlignment, bytes, memory, room));
  return std::make_unique<HostBuffer>(address, bytes, is_weight, std::move(owner));
}

std::unique_ptr<HostBuffer> HostBuffer::share(const HostTensor& matrix) {
  if (!matrix.owner) {
    auto copy = allocate(matrix.bytes.size(), true);
    std::ranges::copy(matrix.bytes, copy->address());
    return copy;
  }
  // No op writes to a weight.
  auto* address = const_cast<std::byte*>(matrix.bytes.data());
  return std::make_unique<HostBuffer>(address, matrix.bytes.size(), true, matrix.owner);
}

std::unique_ptr<Buffer> HostDevice::allocate(size_t bytes) { return HostBuffer::allocate(bytes); }

void HostDevice::upload(Buffer& buffer, size_t offset, std::span<const std::byte> bytes) {
  require(!buffer.is_weight(), "a weight cannot be overwritten");
  check_range(buffer, offset, bytes.size());
  std::ranges::copy(bytes, buffer.address() + offset);
}

std::future<std::vector<std::byte>> HostDevice::download(const Buffer& buffer, size_t offset, size_t bytes) {
  check_range(buffer, offset, bytes);
  std::promise<std::vector<std::byte>> copy;
  copy.set_value({buffer.address() + offset, buffer.address() + offset + bytes});
  return copy.get_future();
}

DeviceInfo HostDevice::host_info(std::string name, std::string description) {
  return {.name = std::move(name),
          .description = std::move(description),
          .total_bytes = system_pages_in_bytes(_SC_PHYS_PAGES),
          .free_bytes = std::min(available_bytes(), cgroup_free_memory("/").value_or(SIZE_MAX))};
}

}  // namespace wayra
