#include "backends/portable/driver.h"

#include <algorithm>
#include <array>

#include "backends/opencl/compiler.h"
#include "backends/opencl/hardware.h"
#include "backends/opencl/transfers.h"
#include "base/error.h"

namespace wayra::opencl {
namespace {

using portable::Address;

// A made-up address is the number of a buffer, from 1 up, above this many bits of offset.
constexpr int kOffsetBits = 40;

Context make_context(const Hardware& hardware) {
  cl_int status = CL_SUCCESS;
  Context context(clCreateContext(nullptr, 1, &hardware.device, nullptr, nullptr, &status));
  check(status, hardware.info.name, "opening it");
  return context;
}

Queue make_queue(const Hardware& hardware, cl_context context, cl_command_queue_properties properties = 0) {
  cl_int status = CL_SUCCESS;
  Queue queue(clCreateCommandQueue(context, hardware.device, properties, &status));
  check(status, hardware.info.name, "creating a queue");
  return queue;
}

// A launch with its arguments as the compiler's entry point takes them.
struct Call {
  cl_kernel kernel;
  std::string_view name;
  std::vector<uint64_t> words;
  Memory held_words;  // in their place, on a device with few arguments
  std::vector<cl_mem> buffers;
  std::array<size_t, 3> all_threads, group_threads;
};

class OpenClRecording final : public portable::Recording {
 public:
  OpenClRecording(const Hardware& hardware, cl_context context, cl_command_queue queue, std::vector<Call> calls)
      : hardware_(hardware), context_(context), queue_(queue), calls_(std::move(calls)) {}

  void run() override {
    for (const Call& call : calls_) enqueue(queue_, call, nullptr);
    check(clFlush(queue_), hardware_.info.name, "starting kernels");
  }

  // On a queue of its own, as one that keeps times is slower.
  std::vector<double> profile() override {
    check(clFinish(queue_), hardware_.info.name, "waiting for its work");
    const Queue timed = make_queue(hardware_, context_, CL_QUEUE_PROFILING_ENABLE);
    std::vector<Event> events;
    for (const Call& call : calls_) {
      cl_event event = nullptr;
      enqueue(timed.get(), call, &event);
      events.emplace_back(event);
    }
    await(events.back(), hardware_.info.name);
    std::vector<double> seconds;
    for (const Event& event : events) {
      const auto time = [&](cl_profiling_info which) {
        cl_ulong nanoseconds = 0;
        check(clGetEventProfilingInfo(event.get(), which, sizeof nanoseconds, &nanoseconds, nullptr),
              hardware_.info.name, "timing a kernel");
        return nanoseconds;
      };
      seconds.push_back(static_cast<double>(time(CL_PROFILING_COMMAND_END) - time(CL_PROFILING_COMMAND_START)) * 1e-9);
    }
    return seconds;
  }

 private:
  void enqueue(cl_command_queue queue, const Call& call, cl_event* event) const {
    cl_mem held = call.held_words.get();
    cl_int status = held != nullptr
                        ? clSetKernelArg(call.kernel, 0, sizeof(cl_mem), static_cast<const void*>(&held))
                        : clSetKernelArg(call.kernel, 0, std::span(call.words).size_bytes(), call.words.data());
    for (size_t i = 0; i < call.buffers.size() && status == CL_SUCCESS; ++i)
      status = clSetKernelArg(call.kernel, i + 1, sizeof(cl_mem), static_cast<const void*>(&call.buffers[i]));
    if (status == CL_SUCCESS) {
      status = clEnqueueNDRangeKernel(queue, call.kernel, 3, nullptr, call.all_threads.data(),
                                      call.group_threads.data(), 0, nullptr, event);
    }
    if (status != CL_SUCCESS) check(status, hardware_.info.name, fmt::format("starting kernel {}", call.name));
  }

  const Hardware& hardware_;
  cl_context context_;
  cl_command_queue queue_;
  std::vector<Call> calls_;
};

class OpenClDriver final : public portable::Driver {
 public:
  OpenClDriver(int index, const DeviceOptions& options)
      : hardware_(describe_hardware(index, options)),
        context_(make_context(hardware_)),
        queue_(make_queue(hardware_, context_.get())),
        compiler_(hardware_, context_.get(), portable::program_cache("opencl")),
        transfers_(hardware_.info.name, context_.get(), queue_.get()) {}

  ~OpenClDriver() override { clFinish(queue_.get()); }

  const DeviceInfo& info() const override { return hardware_.info; }
  const portable::Limits& limits() const override { return hardware_.limits; }

  Address allocate(size_t bytes) override {
    constexpr std::array<uint32_t, 4> kZeros{};
    cl_int status = CL_SUCCESS;
    Memory memory(clCreateBuffer(context_.get(), CL_MEM_READ_WRITE, bytes, nullptr, &status));
    // Drivers find the memory only when it is first used.
    if (status == CL_SUCCESS)
      status = clEnqueueFillBuffer(queue_.get(), memory.get(), &kZeros, sizeof kZeros, 0, bytes, 0, nullptr, nullptr);
    if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
        status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE) {
      portable::fail_out_of_memory(info().name, bytes, status_name(status));
    }
    check(status, info().name, "allocating memory");
    const size_t number = std::find(buffers_.begin() + 1, buffers_.end(), nullptr) - buffers_.begin();
    if (number == buffers_.size()) buffers_.emplace_back();
    buffers_[number] = std::move(memory);
    return {uint64_t{number} << kOffsetBits};
  }

  void release(Address memory) override { buffers_[memory.bits >> kOffsetBits].reset(); }

  void upload(Address to, std::span<const std::byte> bytes) override { transfers_.upload(place_of(to), bytes); }

  std::future<std::vector<std::byte>> download(Address from, size_t bytes) override {
    return transfers_.download(place_of(from), bytes);
  }

  int most_threads(const portable::Launch& launch) override {
    if (hardware_.takes_ptx) return launch.variant.threads;  // ptxas fits the registers to the size that is required
    size_t threads = 0;
    check(clGetKernelWorkGroupInfo(compiler_.kernel_for(launch), hardware_.device, CL_KERNEL_WORK_GROUP_SIZE,
                                   sizeof threads, &threads, nullptr),
          info().name, "asking about a kernel");
    return static_cast<int>(std::min<size_t>(threads, launch.variant.threads));
  }

  std::unique_ptr<portable::Recording> record(std::vector<portable::Launch> launches) override {
    std::vector<Call> calls;
    calls.reserve(launches.size());
    for (portable::Launch& launch : launches) calls.push_back(make_call(std::move(launch)));
    return std::make_unique<OpenClRecording>(hardware_, context_.get(), queue_.get(), std::move(calls));
  }

 private:
  Place place_of(Address address) const {
    return {buffers_.at(address.bits >> kOffsetBits).get(), address.bits & ((uint64_t{1} << kOffsetBits) - 1)};
  }

  Call make_call(portable::Launch launch) {
    const auto threads = static_cast<size_t>(launch.variant.threads);
    const auto groups = [&](int axis) { return static_cast<size_t>(launch.groups[axis]); };
    Call call{.kernel = compiler_.kernel_for(launch),
              .name = launch.variant.kernel,
              .words = std::move(launch.parameters),
              .all_threads = {threads * groups(0), groups(1), groups(2)},
              .group_threads = {threads, 1, 1}};
    for (size_t i = 0; i < call.words.size(); ++i) {
      if (!launch.addresses[i]) continue;
      const Place place = place_of({call.words[i]});
      call.buffers.push_back(place.buffer);
      call.words[i] = place.offset;
    }
    if (!hardware_.few_arguments) return call;
    cl_int status = CL_SUCCESS;
    call.held_words.reset(clCreateBuffer(context_.get(), CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                         std::span(call.words).size_bytes(), call.words.data(), &status));
    check(status, info().name, "allocating memory");
    return call;
  }

  Hardware hardware_;
  Context context_;
  Queue queue_;
  Compiler compiler_;
  Transfers transfers_;
  std::vector<Memory> buffers_ = std::vector<Memory>(1);  // the first is null
};

int count_devices() { return static_cast<int>(find_devices().size()); }

std::unique_ptr<Device> open(int index, const DeviceOptions& options) {
  return portable::make_device(std::make_unique<OpenClDriver>(index, options), options);
}

}  // namespace
}  // namespace wayra::opencl

extern "C" const wayra::Backend* wayra_backend() {
  static constexpr wayra::Backend kBackend{wayra::opencl::count_devices, wayra::opencl::open};
  return &kBackend;
}
