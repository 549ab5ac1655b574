#include "backends/cpu/backend.h"

#include <hwy/timer.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "backends/cpu/attention.h"
#include "backends/cpu/experts.h"
#include "backends/cpu/linear.h"
#include "backends/cpu/normalize.h"
#include "backends/cpu/plain.h"
#include "backends/cpu/recurrent.h"
#include "backends/cpu/rows.h"
#include "backends/cpu/weight.h"
#include "backends/reference/host_device.h"
#include "base/error.h"

namespace wayra::cpu {
namespace {

std::unique_ptr<Job> make_step(const Step& step, Phase phase, Workers& workers) {
  if (const auto* linear = std::get_if<step::Linear>(&step)) return make_linear(*linear, phase, workers);
  if (const auto* attention = std::get_if<step::SelfAttention>(&step))
    return make_attention(*attention, phase, workers);
  if (const auto* normalize = std::get_if<step::Normalize>(&step)) return make_normalize(*normalize, workers);
  if (const auto* experts = std::get_if<step::Experts>(&step)) return make_experts(*experts, phase, workers);
  if (const auto* delta_net = std::get_if<step::DeltaNet>(&step)) return make_delta_net(*delta_net, workers);
  const auto& plain = std::get<step::Plain>(step);
  if (auto job = make_weight_op(plain, phase, workers)) return job;
  if (auto job = make_cache_op(plain, phase, workers)) return job;
  if (auto job = make_recurrent_op(plain, workers)) return job;
  return make_plain(plain, workers);
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Program& program, Workers& workers) {
    jobs_.reserve(program.steps.size());
    for (const Step& step : program.steps) jobs_.push_back(make_step(step, program.phase, workers));
  }

  void run() override {
    for (const auto& job : jobs_) job->run();
  }

  std::vector<double> profile() override {
    std::vector<double> seconds;
    seconds.reserve(jobs_.size());
    for (const auto& job : jobs_) seconds.push_back(seconds_for([&] { job->run(); }));
    return seconds;
  }

 private:
  std::vector<std::unique_ptr<Job>> jobs_;
};

class CpuDevice final : public HostDevice {
 public:
  explicit CpuDevice(const DeviceOptions& options) : workers_(options.threads) {}

  DeviceInfo info() const override {
    std::array<char, 100> name{};
    const bool named = hwy::platform::GetCpuString(name.data());
    DeviceInfo info =
        host_info("cpu", fmt::format("{}, {}, {} thread{}", named ? name.data() : "processor", instruction_set(),
                                     workers_.count(), workers_.count() == 1 ? "" : "s"));
    info.free_bytes -= std::min(info.free_bytes, Weight::promised_bytes());
    return info;
  }

  // Attention hops from page to page of a cache, and would miss an address translation at each hop.
  std::unique_ptr<Buffer> allocate(size_t bytes) override {
    std::unique_ptr<Buffer> buffer = HostDevice::allocate(bytes);
    prefer_huge_pages(buffer->address(), bytes);
    return buffer;
  }

  std::unique_ptr<Buffer> load_weight(const HostTensor& matrix) override {
    return Weight::load(matrix, arena_, workers_.pool());
  }

  bool supports(const Step& step) const override { return !has_extras(step); }

  std::unique_ptr<Executable> compile(const Program& program) override {
    return std::make_unique<CpuExecutable>(program, workers_);
  }

  // The best of a few passes, in the kind of memory that weights are in.
  double measure_bandwidth() override {
    constexpr int64_t kTasks = 512;  // together beyond a processor's caches
    constexpr size_t kTaskWords = 256 << 10;
    constexpr size_t kBytes = kTasks * kTaskWords * sizeof(int32_t);
    const auto memory = WeightArena().allocate(kBytes);
    const auto words = [&](int64_t task) { return reinterpret_cast<int32_t*>(memory.get()) + task * kTaskWords; };
    workers_.pool().for_each(kTasks, [&](int64_t task, int /*thread*/) { std::fill_n(words(task), kTaskWords, 1); });
    std::atomic<int32_t> sum = 0;
    const auto read = [&](int64_t task, int /*thread*/) { sum += sum_words(words(task), kTaskWords); };
    double best = 0;
    for (int pass = 0; pass < 4; ++pass) {
      best = std::max(best, kBytes / seconds_for([&] { workers_.pool().for_each(kTasks, read); }));
    }
    return best;
  }

 private:
  Workers workers_;
  WeightArena arena_;
};

}  // namespace
}  // namespace wayra::cpu

namespace wayra {

const Backend& cpu_backend() {
  static constexpr Backend kBackend{.count_devices = [] { return 1; },
                                    .open = [](int /*index*/, const DeviceOptions& options) -> std::unique_ptr<Device> {
                                      return std::make_unique<cpu::CpuDevice>(options);
                                    }};
  return kBackend;
}

}  // namespace wayra
