#include "backends/reference/backend.h"

#include <algorithm>
#include <numeric>

#include "backends/reference/host_device.h"
#include "backends/reference/plain_ops.h"

namespace wayra {
namespace {

class ReferenceExecutable final : public Executable {
 public:
  ReferenceExecutable(const Program& program, PlainKernel kernel) : kernel_(kernel) {
    for (const Step& step : program.steps) steps_.push_back(std::get<step::Plain>(step));
  }

  void run() override {
    for (const step::Plain& step : steps_) kernel_(step);
  }

  std::vector<double> profile() override {
    std::vector<double> seconds;
    seconds.reserve(steps_.size());
    for (const step::Plain& step : steps_) seconds.push_back(seconds_for([&] { kernel_(step); }));
    return seconds;
  }

 private:
  PlainKernel kernel_;
  std::vector<step::Plain> steps_;
};

class ReferenceDevice final : public HostDevice {
 public:
  explicit ReferenceDevice(PlainKernel kernel) : kernel_(kernel) {}

  DeviceInfo info() const override { return host_info("reference", "plain f32 code on one thread, for checking"); }

  std::unique_ptr<Buffer> load_weight(const HostTensor& matrix) override { return HostBuffer::share(matrix); }

  bool supports(const Step& step) const override { return std::holds_alternative<step::Plain>(step); }

  std::unique_ptr<Executable> compile(const Program& program) override {
    return std::make_unique<ReferenceExecutable>(program, kernel_);
  }

  double measure_bandwidth() override {
    constexpr size_t kBytes = size_t{512} << 20;  // beyond a processor's caches
    const std::vector<uint64_t> words(kBytes / sizeof(uint64_t), 1);
    [[maybe_unused]] volatile uint64_t sum = 0;
    return kBytes / seconds_for([&] { sum = std::accumulate(words.begin(), words.end(), uint64_t{0}); });
  }

 private:
  PlainKernel kernel_;
};

}  // namespace

std::unique_ptr<Device> reference_device(PlainKernel kernel) { return std::make_unique<ReferenceDevice>(kernel); }

const Backend* reference_backend() {
  static constexpr Backend kBackend{
      .count_devices = [] { return 1; },
      .open = [](int /*index*/, const DeviceOptions& /*options*/) { return reference_device(run_plain); }};
  return &kBackend;
}

}  // namespace wayra
