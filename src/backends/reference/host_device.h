#pragma once

#include <chrono>
#include <cstddef>
#include <memory>

#include "device/device.h"

namespace wayra {

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

class HostBuffer : public Buffer {
 public:
  // Zeroed and aligned to 256 bytes. A large one takes memory only as its pages are written.
  static std::unique_ptr<HostBuffer> allocate(size_t bytes, bool is_weight = false);

  // A weight that stays in its file format, where it lies.
  static std::unique_ptr<HostBuffer> share(const HostTensor& matrix);

  HostBuffer(std::byte* address, size_t bytes, bool is_weight, std::shared_ptr<const void> owner)
      : Buffer(address, bytes, is_weight), owner_(std::move(owner)) {}

 private:
  std::shared_ptr<const void> owner_;
};

// The memory side of a device that computes in host memory and has finished when `run` returns.
class HostDevice : public Device {
 public:
  std::unique_ptr<Buffer> allocate(size_t bytes) override;
  void upload(Buffer& buffer, size_t offset, std::span<const std::byte> bytes) override;
  std::future<std::vector<std::byte>> download(const Buffer& buffer, size_t offset, size_t bytes) override;

 protected:
  // With the host's total and available memory filled in.
  static DeviceInfo host_info(std::string name, std::string description);
};

}  // namespace wayra
