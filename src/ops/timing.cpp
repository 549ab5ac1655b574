#include "ops/timing.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/reference/host_device.h"
#include "base/thread_pool.h"

namespace wayra::harness {
namespace {

constexpr int kRounds = 4;
constexpr double kRoundSeconds = 0.02;  // beside which a launch, and the wait at the end, are small
constexpr double kMostRuns = 2000;

// `run(count)` returns when that many runs are done.
double best_seconds(const std::function<void(int)>& run) {
  run(1);
  const double once = seconds_for([&] { run(1); });
  const auto count = static_cast<int>(std::min(std::ceil(kRoundSeconds / once), kMostRuns));
  double best = once;
  for (int round = 0; round < (once < 1 ? kRounds : 0); ++round)
    best = std::min(best, seconds_for([&] { run(count); }) / count);
  return best;
}

double traffic(std::vector<Step> steps) {
  size_t bytes = 0;
  for (Step& step : steps) {
    for (const Operand* operand : step_operands(step))
      bytes += operand->temporary ? 0 : byte_size(operand->type, operand->shape);
  }
  return static_cast<double>(bytes);
}

}  // namespace

Timing measure(Device& device, const Benchmark& benchmark) {
  Case bench(device);
  bench.keep(benchmark.build(bench));
  const auto executable = bench.compile(benchmark.phase);
  const double seconds = best_seconds([&](int count) {
    for (int i = 0; i < count; ++i) executable->run();
    bench.wait();
  });
  return {seconds, benchmark.bytes != 0 ? benchmark.bytes : traffic(bench.steps(benchmark.phase))};
}

Timing measure_memcpy(size_t bytes, int threads) {
  ThreadPool pool(threads);
  const std::vector<char> from(bytes, 1);
  std::vector<char> to(bytes);
  const size_t share = bytes / pool.size();
  const auto copy_share = [&](int64_t part, int /*thread*/) {
    std::memcpy(&to[part * share], &from[part * share], share);
  };
  const double seconds = best_seconds([&](int count) {
    for (int i = 0; i < count; ++i) pool.for_each(pool.size(), copy_share);
  });
  return {seconds, 2.0 * static_cast<double>(bytes)};
}

}  // namespace wayra::harness
