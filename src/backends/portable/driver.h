#pragma once

#include <cstddef>
#include <future>
#include <memory>
#include <span>
#include <vector>

#include "backends/portable/launch.h"
#include "device/device.h"

namespace wayra::portable {

// Launches that are ready to run, any number of times. It may be destroyed while they are queued.
class Recording {
 public:
  virtual ~Recording() = default;

  // Queues the launches. An earlier run of them may still be under way.
  virtual void run() = 0;

  // Runs them, waits, and returns the seconds that each took on the device.
  virtual std::vector<double> profile() = 0;
};

// One GPU API on one device, used from one thread at a time. Everything happens in the order of the calls. A failure is
// an Error that names its cause; see the functions below.
class Driver {
 public:
  virtual ~Driver() = default;

  // The host layer takes what it has allocated off `free_bytes`, so that is the memory that was free at the start.
  virtual const DeviceInfo& info() const = 0;
  virtual const Limits& limits() const = 0;

  // Zeroed. `bytes` is a multiple of kBufferAlignment, from that up to Limits::max_allocation. The result is aligned
  // likewise, and is what kernels take; a driver without device addresses makes some up.
  virtual Address allocate(size_t bytes) = 0;

  // Work that is queued may still use the memory. Never throws.
  virtual void release(Address memory) = 0;

  // As Device's, with any address within an allocation, and never for 0 bytes.
  virtual void upload(Address to, std::span<const std::byte> bytes) = 0;
  virtual std::future<std::vector<std::byte>> download(Address from, size_t bytes) = 0;

  // The threads that a group of this variant can have, which may be fewer than the device's limit.
  virtual int most_threads(const Launch& launch) { return launch.variant.threads; }

  // Compiles the variants that are new. There is at least one launch.
  virtual std::unique_ptr<Recording> record(std::vector<Launch> launches) = 0;
};

// The device that runs programs as portable kernels on `driver`.
std::unique_ptr<Device> make_device(std::unique_ptr<Driver> driver, const DeviceOptions& options);

// `wanted` if the device has that width. For 0, the narrowest from 16 up, which leaves a thread the most registers.
int choose_subgroup_width(const DeviceInfo& info, int wanted);

// So that every driver words these alike. `answer` is what the API said: "CL_OUT_OF_RESOURCES".
[[noreturn]] void fail_out_of_memory(std::string_view device, size_t bytes, std::string_view answer);
[[noreturn]] void fail_device_lost(std::string_view device, std::string_view doing, std::string_view answer);
[[noreturn]] void fail_to_build(std::string_view device, std::string_view kernel, std::string_view log);

}  // namespace wayra::portable
