#include "backends/cpu/backend.h"

#include <hwy/timer.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "backends/cpu/attention.h"
#include "backends/cpu/linear.h"
#include "backends/cpu/plain.h"
#include "backends/cpu/rows.h"
#include "backends/cpu/weight.h"
#include "backends/reference/host_device.h"
#include "base/error.h"

namespace wayra::cpu {
namespace {

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Program& program, Workers& workers) {
    jobs_.reserve(program.steps.size());
    for (const Step& step : program.steps) {
      if (const auto* linear = std::get_if<step::Linear>(&step)) {
        jobs_.push_back(make_linear(*linear, workers));
      } else if (const auto* attention = std::get_if<step::SelfAttention>(&step)) {
        jobs_.push_back(make_attention(*attention, program.phase, workers));
      } else if (const auto* normalize = std::get_if<step::Normalize>(&step)) {
        jobs_.push_back(make_normalize(*normalize, workers));
      } else {
        jobs_.push_back(make_plain(std::get<step::Plain>(step), workers));
      }
    }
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
    return host_info("cpu", fmt::format("{}, {}, {} thread{}", named ? name.data() : "processor", instruction_set(),
                                        workers_.count(), workers_.count() == 1 ? "" : "s"));
  }

  std::unique_ptr<Buffer> load_weight(const HostTensor& matrix) override {
    return Weight::load(matrix, arena_, workers_.pool());
  }

  bool supports(const Step& step) const override {
    if (const auto* attention = std::get_if<step::SelfAttention>(&step)) return supports_attention(*attention);
    if (const auto* plain = std::get_if<step::Plain>(&step)) return supports_plain(*plain);
    if (const auto* normalize = std::get_if<step::Normalize>(&step)) return !normalize->residual;
    return std::holds_alternative<step::Linear>(step);
  }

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
