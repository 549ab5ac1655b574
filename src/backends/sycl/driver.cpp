#include "backends/portable/driver.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/portable/stage_pool.h"
#include "backends/sycl/kernels.h"
#include "base/error.h"

namespace wayra::sycl_backend {
namespace {

using portable::Address;
using portable::Launch;
namespace about = sycl::info::device;

constexpr std::string_view kTarget = WAYRA_SYCL_TARGET;
constexpr std::array kCompiledWidths{WAYRA_SYCL_WIDTHS};
constexpr size_t kStagedBytes = 1 << 20;  // a larger upload is waited for
constexpr int kEnoughStages = 32;         // beyond which a copy waits for an earlier one

bool is_of_target(const sycl::device& device) {
  const sycl::backend backend = device.get_backend();
  if (kTarget == "AMD") return backend == sycl::backend::ext_oneapi_hip;
  if (kTarget == "NVIDIA") return backend == sycl::backend::ext_oneapi_cuda;
  return (backend == sycl::backend::ext_oneapi_level_zero || backend == sycl::backend::opencl) &&
         device.has(sycl::aspect::usm_device_allocations) && device.has(sycl::aspect::fp16);
}

std::string_view needed_runtime() {
  if (kTarget == "AMD") return "ROCm and a SYCL runtime with the HIP adapter";
  if (kTarget == "NVIDIA") return "NVIDIA's driver and a SYCL runtime with the CUDA adapter";
  return "Intel's Level Zero or OpenCL driver";
}

// GPUs first, and Level Zero before OpenCL, which offer the same ones.
std::vector<sycl::device> find_devices() {
  std::vector<sycl::device> devices = sycl::device::get_devices();
  std::erase_if(devices, std::not_fn(is_of_target));
  require(!devices.empty(), "no device for the {} target was found; it needs {}", kTarget, needed_runtime());
  std::ranges::stable_sort(devices, {}, [](const sycl::device& device) {
    return std::pair(!device.is_gpu(), device.get_backend() == sycl::backend::opencl);
  });
  return devices;
}

// Calls `work`, and turns what SYCL throws into an Error that names the cause.
template <class Work>
auto naming_failures(std::string_view device, std::string_view doing, const Work& work) {
  try {
    return work();
  } catch (const sycl::exception& error) {
    const std::string_view answer = error.what();
    const auto says = [&](std::string_view status) { return answer.find(status) != std::string_view::npos; };
    if (says("DEVICE_LOST") || says("DEVICE_REQUIRES_RESET")) portable::fail_device_lost(device, doing, answer);
    fail("{} failed while {} ({})", device, doing, answer);
  }
}

void rethrow_first(const sycl::exception_list& errors) {
  for (const std::exception_ptr& error : errors) std::rethrow_exception(error);
}

DeviceInfo info_of(const sycl::device& device, int index) {
  DeviceInfo info{.name = fmt::format("sycl{}", index),
                  .description = fmt::format("{}, {}", device.get_info<about::name>(),
                                             device.get_platform().get_info<sycl::info::platform::name>()),
                  .total_bytes = device.get_info<about::global_mem_size>(),
                  .f16_arithmetic = device.has(sycl::aspect::fp16),
                  .asynchronous = true,
                  .software = !device.is_gpu()};
  info.free_bytes = device.has(sycl::aspect::ext_intel_free_memory)
                        ? device.get_info<sycl::ext::intel::info::device::free_memory>()
                        : info.total_bytes;
  const std::vector<size_t> offered = device.get_info<about::sub_group_sizes>();
  for (const int width : kCompiledWidths) {
    if (std::ranges::count(offered, static_cast<size_t>(width)) > 0) info.subgroup_widths.push_back(width);
  }
  require(!info.subgroup_widths.empty(), "{} has sub-groups of {}, but this build is for {} ({})", info.description,
          offered, kCompiledWidths, WAYRA_SYCL_ARCHITECTURES);
  return info;
}

portable::Limits limits_of(const sycl::device& device, const DeviceInfo& info, const DeviceOptions& options) {
  const size_t threads = std::min<size_t>(device.get_info<about::max_work_group_size>(), 256);  // leaves them registers
  const size_t shared_bytes = std::min<size_t>(device.get_info<about::local_mem_size>(), 48 << 10);
  return {
      .max_threads = static_cast<int>(std::bit_floor(threads)),
      .shared_words = static_cast<int>(shared_bytes / sizeof(uint32_t)),
      // On a processor, Intel's optimizer gives wrong code for a kernel that requires a width and is not vectorized.
      .subgroup_width = info.software && options.subgroup_width == 0
                            ? 1
                            : portable::choose_subgroup_width(info, options.subgroup_width),
      .compute_units = static_cast<int>(device.get_info<about::max_compute_units>()),
      .max_allocation = device.get_info<about::max_mem_alloc_size>() / kBufferAlignment * kBufferAlignment,
      .software = info.software};
}

class SyclDriver final : public portable::Driver {
 public:
  SyclDriver(const sycl::device& device, int index, const DeviceOptions& options)
      : info_(info_of(device, index)),
        limits_(limits_of(device, info_, options)),
        queue_(device, rethrow_first, sycl::property::queue::in_order()) {}

  ~SyclDriver() override { drain(); }

  const DeviceInfo& info() const override { return info_; }
  const portable::Limits& limits() const override { return limits_; }

  Address allocate(size_t bytes) override {
    return naming_failures(info_.name, "allocating memory", [&] {
      void* memory = sycl::aligned_alloc_device(kBufferAlignment, bytes, queue_);
      if (memory == nullptr) portable::fail_out_of_memory(info_.name, bytes, "SYCL gave none");
      queue_.memset(memory, 0, bytes);
      return Address{reinterpret_cast<uint64_t>(memory)};
    });
  }

  void release(Address memory) override {
    if (drain()) sycl::free(pointer(memory), queue_);
  }

  void upload(Address to, std::span<const std::byte> bytes) override {
    naming_failures(info_.name, "copying to the device", [&] {
      if (bytes.size() > kStagedBytes) return queue_.memcpy(pointer(to), bytes.data(), bytes.size()).wait_and_throw();
      const std::shared_ptr<Staging> staging = idle_staging(bytes.size());
      std::memcpy(staging->memory.get(), bytes.data(), bytes.size());
      staging->copied = queue_.memcpy(pointer(to), staging->memory.get(), bytes.size());
    });
  }

  std::future<std::vector<std::byte>> download(Address from, size_t bytes) override {
    constexpr std::string_view kDoing = "copying to the host";
    return naming_failures(info_.name, kDoing, [&] {
      std::shared_ptr<Staging> staging = idle_staging(bytes);
      staging->copied = queue_.memcpy(staging->memory.get(), pointer(from), bytes);
      return std::async(std::launch::deferred, [this, staging = std::move(staging), bytes, kDoing] {
        naming_failures(info_.name, kDoing, [&] { staging->copied.wait_and_throw(); });
        return std::vector(staging->memory.get(), staging->memory.get() + bytes);
      });
    });
  }

  std::unique_ptr<portable::Recording> record(std::vector<Launch> launches) override {
    check_width();
    return std::make_unique<Launches>(*this, std::move(launches));
  }

 private:
  // Pinned memory, without which a copy would wait for the queue.
  struct Staging {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
    sycl::event copied;
  };

  class Launches final : public portable::Recording {
   public:
    Launches(SyclDriver& driver, std::vector<Launch> launches) : driver_(driver), launches_(std::move(launches)) {}

    void run() override {
      for (const Launch& launch : launches_) driver_.start(driver_.queue_, launch);
    }

    std::vector<double> profile() override { return driver_.profile(launches_); }

   private:
    SyclDriver& driver_;
    std::vector<Launch> launches_;
  };

  static void* pointer(Address address) {
    return reinterpret_cast<void*>(address.bits);  // NOLINT(performance-no-int-to-ptr)
  }

  // Calls `work`, which runs a kernel. The runtime builds that for the device when it is first used.
  template <class Work>
  std::invoke_result_t<Work> running(std::string_view kernel, const Work& work) const {
    return naming_failures(info_.name, "starting a kernel", [&] {
      try {
        return work();
      } catch (const sycl::exception& error) {
        const bool unbuilt = error.code() == sycl::errc::build || error.code() == sycl::errc::kernel_not_supported;
        if (!unbuilt) throw;
        portable::fail_to_build(info_.name, kernel,
                                fmt::format("{} (this build is for {})", error.what(), WAYRA_SYCL_ARCHITECTURES));
      }
    });
  }

  sycl::event start(sycl::queue& queue, const Launch& launch) const {
    return running(launch.variant.kernel, [&] { return enqueue(queue, launch, limits_.subgroup_width); });
  }

  // AMD's compiler ignores a request for a width that the architecture lacks, and sums would silently be wrong.
  void check_width() {
    const int width = limits_.subgroup_width;
    if (width_checked_ || width == 1) return;
    const int measured = running("for the sub-group width", [&] { return measure_subgroup_width(queue_, width); });
    require(measured == width, "{} runs sub-groups of {} where {} were asked for; use --subgroup-width 1", info_.name,
            measured, width);
    width_checked_ = true;
  }

  std::vector<double> profile(std::span<const Launch> launches) {
    return naming_failures(info_.name, "timing kernels", [&] {
      queue_.wait_and_throw();
      sycl::queue timed(queue_.get_context(), queue_.get_device(), rethrow_first,
                        {sycl::property::queue::in_order(), sycl::property::queue::enable_profiling()});
      std::vector<double> seconds;
      for (const Launch& launch : launches) {
        sycl::event event = start(timed, launch);
        event.wait_and_throw();
        using sycl::info::event_profiling::command_end, sycl::info::event_profiling::command_start;
        seconds.push_back(1e-9 * static_cast<double>(event.get_profiling_info<command_end>() -
                                                     event.get_profiling_info<command_start>()));
      }
      return seconds;
    });
  }

  std::shared_ptr<Staging> idle_staging(size_t bytes) {
    const std::shared_ptr<Staging> found = staging_.take(kEnoughStages, [](const Staging& one) {
      return one.copied.get_info<sycl::info::event::command_execution_status>() ==
             sycl::info::event_command_status::complete;
    });
    Staging& staging = *found;
    staging.copied.wait_and_throw();
    if (staging.bytes < bytes) {
      const size_t size = bytes > kStagedBytes ? bytes : std::bit_ceil(bytes);
      auto* memory = sycl::malloc_host<std::byte>(size, queue_);
      require(memory != nullptr, "the host has too little memory for a copy of {} bytes for {}", size, info_.name);
      staging.memory.reset(memory, [context = queue_.get_context()](std::byte* held) { sycl::free(held, context); });
      staging.bytes = size;
    }
    return found;
  }

  // False if the device has failed, which the next call that can throw reports.
  bool drain() noexcept {
    try {
      queue_.wait();
      return true;
    } catch (const sycl::exception&) {
      return false;
    }
  }

  DeviceInfo info_;
  portable::Limits limits_;
  sycl::queue queue_;
  portable::StagePool<Staging> staging_;
  bool width_checked_ = false;
};

int count_devices() {
  return naming_failures("SYCL", "looking for devices", [] { return static_cast<int>(find_devices().size()); });
}

std::unique_ptr<Device> open(int index, const DeviceOptions& options) {
  return naming_failures("SYCL", "opening a device", [&] {
    return portable::make_device(std::make_unique<SyclDriver>(find_devices().at(index), index, options), options);
  });
}

}  // namespace
}  // namespace wayra::sycl_backend

extern "C" const wayra::Backend* wayra_backend() {
  static constexpr wayra::Backend kBackend{wayra::sycl_backend::count_devices, wayra::sycl_backend::open};
  return &kBackend;
}
