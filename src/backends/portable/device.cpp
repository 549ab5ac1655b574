#include <algorithm>
#include <bit>
#include <utility>

#include "backends/portable/driver.h"
#include "backends/portable/kernels/read_memory.h"
#include "backends/portable/lowering.h"
#include "backends/portable/planner.h"
#include "backends/portable/weights.h"
#include "base/error.h"
#include "base/portable.h"
#include "base/thread_pool.h"

namespace wayra::portable {
namespace {

// A driver's memory, with the count of what is taken.
class Heap {
 public:
  explicit Heap(Driver& driver) : driver_(driver) {}

  size_t free_bytes() const { return driver_.info().free_bytes - taken_; }

  // Drivers overcommit, and would fail only when a kernel runs.
  Address take(size_t bytes) {
    const std::string& name = driver_.info().name;
    const size_t most = driver_.limits().max_allocation;
    if (bytes > free_bytes() || padded(bytes) > free_bytes())
      fail_out_of_memory(name, bytes, fmt::format("{} are free", free_bytes()));
    if (padded(bytes) > most) fail_out_of_memory(name, bytes, fmt::format("its largest buffer is {}", most));
    const Address memory = driver_.allocate(padded(bytes));
    taken_ += padded(bytes);
    return memory;
  }

  void give_back(Address memory, size_t bytes) {
    driver_.release(memory);
    taken_ -= padded(bytes);
  }

 private:
  static size_t padded(size_t bytes) { return round_up(std::max<size_t>(bytes, 1), kBufferAlignment); }

  Driver& driver_;
  size_t taken_ = 0;
};

class Memory final : public Buffer {
 public:
  Memory(Heap& heap, size_t bytes) : Buffer(std::bit_cast<std::byte*>(heap.take(bytes)), bytes, false), heap_(heap) {}
  ~Memory() override { heap_.give_back(address_of(*this), bytes()); }

 private:
  Heap& heap_;
};

class PortableExecutable final : public Executable {
 public:
  PortableExecutable(Driver& driver, LoweredProgram program, size_t step_count, std::shared_ptr<Memory> workspace)
      : workspace_(std::move(workspace)), steps_(std::move(program.steps)), step_count_(step_count) {
    if (!program.launches.empty()) recording_ = driver.record(std::move(program.launches));
  }

  void run() override {
    if (recording_) recording_->run();
  }

  std::vector<double> profile() override {
    std::vector<double> seconds(step_count_);
    if (!recording_) return seconds;
    const std::vector<double> launches = recording_->profile();
    for (size_t i = 0; i < launches.size(); ++i) seconds[steps_[i]] += launches[i];
    return seconds;
  }

 private:
  std::shared_ptr<Memory> workspace_;
  std::unique_ptr<Recording> recording_;
  std::vector<size_t> steps_;
  size_t step_count_;
};

class PortableDevice final : public Device {
 public:
  PortableDevice(std::unique_ptr<Driver> driver, const DeviceOptions& options)
      : driver_(std::move(driver)), options_(options), limits_(driver_->limits()), heap_(*driver_) {
    if (options.baseline_gpu) limits_.software = limits_.reads_formats = false;
    constexpr int kWordsOfThread = 8;  // with which the kernels that take groups of any size have enough
    limits_.max_threads =
        std::min<int>(limits_.max_threads, std::bit_floor<unsigned>(limits_.shared_words / kWordsOfThread));
  }

  DeviceInfo info() const override {
    DeviceInfo result = driver_->info();
    result.free_bytes = heap_.free_bytes();
    return result;
  }

  std::unique_ptr<Buffer> allocate(size_t bytes) override { return std::make_unique<Memory>(heap_, bytes); }

  std::unique_ptr<Buffer> load_weight(const HostTensor& matrix) override {
    if (!pool_) pool_ = std::make_unique<ThreadPool>(options_.threads);
    return portable::load_weight(matrix, *this, limits_.max_allocation, *pool_);
  }

  void upload(Buffer& buffer, size_t offset, std::span<const std::byte> bytes) override {
    if (!bytes.empty()) driver_->upload(address_of(buffer) + static_cast<i64>(offset), bytes);
  }

  std::future<std::vector<std::byte>> download(const Buffer& buffer, size_t offset, size_t bytes) override {
    if (bytes == 0) return std::async(std::launch::deferred, [] { return std::vector<std::byte>(); });
    return driver_->download(address_of(buffer) + static_cast<i64>(offset), bytes);
  }

  bool supports(const Step& step) const override { return is_supported(step, limits_); }

  std::unique_ptr<Executable> compile(const Program& program) override {
    pool_.reset();  // loading is over, as a rule
    const auto lowered = [&] {
      return lower(program, limits_, options_.deterministic, workspace_ ? address_of(*workspace_) : Address{0});
    };
    LoweredProgram result = lowered();
    while (narrows_groups(result.launches)) result = lowered();
    if (const size_t had = workspace_ ? workspace_->bytes() : 0; result.workspace_bytes > had) {
      workspace_.reset();
      // Growing by half at least bounds what the older workspaces add up to.
      const size_t roomy = std::min(had * 3 / 2, limits_.max_allocation);
      workspace_ = std::make_shared<Memory>(heap_, std::max(result.workspace_bytes, roomy));
      result = lowered();
    }
    return std::make_unique<PortableExecutable>(*driver_, std::move(result), program.steps.size(), workspace_);
  }

  double measure_bandwidth() override {
    constexpr int kTrials = 3;
    const Limits& limits = driver_->limits();
    const size_t most_bytes = size_t{limits.software ? 128U : 2048U} << 20;
    const int threads = std::min(limits_.max_threads, 256);
    const i64 group_bytes = i64{threads} * kReadsOfThread * 16;
    const i64 groups =
        std::max<i64>(std::min({most_bytes, limits.max_allocation, heap_.free_bytes() / 2}) / group_bytes, 1);
    const Memory zeros(heap_, groups * group_bytes);
    std::vector launches{
        make_launch({"read_memory", threads}, spread(groups), ReadMemoryParameters{address_of(zeros), groups})};
    if (narrows_groups(launches)) return measure_bandwidth();
    const auto recording = driver_->record(std::move(launches));
    double best = 0;
    for (int i = 0; i < kTrials; ++i)
      best = std::max(best, static_cast<double>(zeros.bytes()) / recording->profile()[0]);
    return best;
  }

 private:
  // True if a kernel cannot have the threads that it was planned with. No later plan then has as many.
  bool narrows_groups(std::span<const Launch> launches) {
    for (const Launch& launch : launches) {
      const int most = std::max(driver_->most_threads(launch), 1);
      if (most >= launch.variant.threads) continue;
      limits_.max_threads = static_cast<int>(std::bit_floor<unsigned>(most));
      return true;
    }
    return false;
  }

  std::unique_ptr<Driver> driver_;
  DeviceOptions options_;
  Limits limits_;
  Heap heap_;
  std::shared_ptr<Memory> workspace_;
  std::unique_ptr<ThreadPool> pool_;
};

}  // namespace

std::unique_ptr<Device> make_device(std::unique_ptr<Driver> driver, const DeviceOptions& options) {
  const Limits& limits = driver->limits();
  require(limits.shared_words >= kLeastSharedWords, "{} has {} bytes of shared memory, but {} are needed; use -dev cpu",
          driver->info().name, limits.shared_words * 4, kLeastSharedWords * 4);
  return std::make_unique<PortableDevice>(std::move(driver), options);
}

}  // namespace wayra::portable
