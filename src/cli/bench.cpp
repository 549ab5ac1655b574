#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <thread>

#include "cli/bench_flags.h"
#include "cli/bench_report.h"
#include "cli/commands.h"
#include "cli/encoder_speed_test.h"
#include "cli/speed_test.h"
#include "engine/memory_plan.h"

namespace wayra::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Before this point the process did nothing but compute, so its processor time says when it began.
const auto kProcessStart = Clock::now() - Seconds(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);

class Bench {
 public:
  explicit Bench(const BenchFlags& flags)
      : flags_(flags), workloads_(flags.workloads()), cache_types_(flags.cache_types()), report_(flags.format) {}

  void run() {
    const std::vector<Setup> all_setups = flags_.setups();
    for (const std::filesystem::path& path : flags_.model_paths()) {
      for (const Setup& setup : all_setups) {
        run_setup(path, setup);
        load_start_ = Clock::now();
      }
    }
    report_.finish();
    fmt::print(flags_.format == "md" ? stdout : stderr, "{}", profiles_);
    fmt::print(stderr, "{}", notes_);
  }

 private:
  // Those of the test with the largest cache, which decides how much of the model fits a device.
  EngineOptions largest_test(const ModelInfo& model, int prefill_chunk) const {
    std::vector<EngineOptions> all;
    for (const CacheTypes& types : cache_types_) {
      for (const Workload& workload : workloads_) all.push_back(workload.engine_options(types));
    }
    return std::ranges::max(all, {}, [&](const EngineOptions& options) {
      return cache_bytes(model, runner_options(model, options, prefill_chunk).cache_sizes());
    });
  }

  void run_setup(const std::filesystem::path& path, const Setup& setup) {
    const ModelFile file = open_model_file(path);
    ModelLoader loader(setup.flags.loader_options());
    Device& device = loader.device();
    const std::unique_ptr<Model> model =
        loader.load(file, largest_test(describe_model(file), device.info().prefill_chunk));
    const DeviceGroup& members = *model->placement()->devices;
    for (int member = 0; member < members.size() && members.size() > 1; ++member) {
      const std::string held = loader.describe(*model, member);
      if (!held.empty()) notes_ += fmt::format("{}: {}\n", members.info(member).name, held);
    }
    BenchResult result{&file, model->info().architecture, device.info(), setup.flags.device_options.threads,
                       setup.label};
    if (!model->info().encoder) return run_workloads<SpeedTest>(*model, device, workloads_, result);
    std::vector<Workload> prompts;
    std::ranges::copy_if(workloads_, std::back_inserter(prompts), EncoderSpeedTest::can_run);
    if (prompts.empty()) model->info().require_decoder();
    if (prompts.size() < workloads_.size()) notes_ += "note: an encoder has no tests with -n, -pg or -d\n";
    run_workloads<EncoderSpeedTest>(*model, device, prompts, result);
  }

  template <class Test>
  void run_workloads(const Model& model, Device& device, const std::vector<Workload>& chosen, BenchResult& result) {
    std::optional<Seconds> load_time;
    size_t memory = 0;
    for (const CacheTypes& types : cache_types_) {
      for (const Workload& workload : chosen) {
        Test test(model, device, types, workload);
        if (!load_time) load_time = Clock::now() - load_start_;
        result.cache_types = types;
        result.workload = workload;
        measure(test, result);
        const DeviceInfo info = device.info();
        memory = std::max(memory, info.total_bytes - info.free_bytes);
        const bool shows_bandwidth = flags_.profile || flags_.format == "md";
        if (shows_bandwidth && result.bandwidth == 0) result.bandwidth = device.measure_bandwidth();
        report_.add(result);
        if (flags_.profile) profiles_ += format_profile(test.profile(), result);
      }
    }
    notes_ += fmt::format("{} ({}): loaded in {:.3f} s", result.device.name, result.device.description,
                          load_time.value_or(Seconds{}).count());
    // On the host, the figure would be that of the whole machine.
    if (result.device.asynchronous) notes_ += fmt::format("; {} MiB of device memory in use", memory >> 20);
    notes_ += '\n';
  }

  void measure(auto& test, BenchResult& result) const {
    std::this_thread::sleep_for(std::chrono::seconds(flags_.delay));
    test.prepare(!flags_.no_warm_up);
    result.samples.clear();
    for (int repetition = 0; repetition < flags_.repetitions; ++repetition) result.samples.push_back(test.measure());
  }

  const BenchFlags& flags_;
  std::vector<Workload> workloads_;
  std::vector<CacheTypes> cache_types_;
  BenchReport report_;
  std::chrono::time_point<Clock, Seconds> load_start_ = kProcessStart;
  std::string profiles_, notes_;  // printed last, so that they do not break the table
};

}  // namespace

void add_bench(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("bench", "Measure speed, as llama-bench does");
  const auto flags = std::make_shared<BenchFlags>();
  flags->add_to(command);
  command.callback([flags] { Bench(*flags).run(); });
}

}  // namespace wayra::cli
