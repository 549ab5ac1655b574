#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <ctime>
#include <thread>
#include <utility>

#include "base/processors.h"
#include "base/thread_pool.h"
#include "cli/bench_report.h"
#include "cli/commands.h"
#include "cli/encoder_speed_test.h"
#include "cli/engine_flags.h"
#include "cli/llama_flags.h"
#include "cli/model_flags.h"
#include "cli/speed_test.h"
#include "engine/memory_plan.h"

namespace wayra::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using Words = std::vector<std::string>;

constexpr int kMaxTestTokens = 1 << 24;
constexpr int kMaxStreams = 4096;
constexpr size_t kMaxListLength = 10000;

// Before this point the process did nothing but compute, so its processor time says when it began.
const auto kProcessStart = Clock::now() - Seconds(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);

struct PlacementList {
  std::string_view names;
  std::string EngineFlags::* field;
  const char* help;
};

constexpr PlacementList kPlacementLists[] = {
    {"--dev,--device", &EngineFlags::devices, "Devices, with / between those of one test (default: the fastest)"},
    {"--ngl,--n-gpu-layers", &EngineFlags::gpu_layers, "Layers to keep off the CPU (default: as many as fit)"},
    {"--ncmoe,--n-cpu-moe", &EngineFlags::cpu_expert_layers, "First layers whose experts are on the CPU"},
    {"--ts,--tensor-split", &EngineFlags::shares, "Each device's share of the layers: 3/1"},
    {"--sm,--split-mode", &EngineFlags::split_mode, "layer (default), or none for one device"},
    {"--mg,--main-gpu", &EngineFlags::main_device, "The device to use first, or alone with -sm none"},
};

struct Setup {
  EngineFlags flags;
  std::string label;  // of the lists that have several values
};

struct BenchFlags {
  Words paths, repositories;
  Words prompts{"512"}, generates{"128"}, pairs, depths{"0"}, streams{"1"}, threads{"0"};
  Words key_types{"f16"}, value_types{"f16"};
  std::array<Words, std::size(kPlacementLists)> placements;
  EngineFlags engine;
  int repetitions = 5;
  int delay = 0;
  std::string format = "md";
  bool profile = false;
  bool no_warm_up = false;
};

// Each word is a number, or a range as llama-bench writes it: first-last, first-last+step or first-last*factor.
std::vector<int> numbers(const char* flag, const Words& words, int least, int most) {
  std::vector<int> values;
  for (std::string_view rest : words) {
    const std::string problem = fmt::format(
        "'{}' is not a number or a range from {} to {}, such as 8, 1-4, 0-64+16 or 1-64*2", rest, least, most);
    const auto take = [&](std::string_view sign, int absent) {
      if (!rest.starts_with(sign)) return absent;
      int value = 0;
      const auto [end, error] = std::from_chars(rest.data() + sign.size(), rest.data() + rest.size(), value);
      if (error != std::errc{} || value < 0) throw CLI::ValidationError(flag, problem);
      rest.remove_prefix(static_cast<size_t>(end - rest.data()));
      return value;
    };
    const int first = take("", 0);
    const int last = take("-", first);
    const int64_t factor = take("*", 1);
    const int64_t step = factor == 1 ? take("+", 1) : 0;
    if (!rest.empty() || first < least || last < first || last > most || first * factor + step <= first) {
      throw CLI::ValidationError(flag, problem);
    }
    for (int64_t value = first; value <= last; value = value * factor + step) {
      if (values.size() == kMaxListLength) throw CLI::ValidationError(flag, "the list has too many values");
      values.push_back(static_cast<int>(value));
    }
  }
  return values;
}

std::vector<Workload> workloads(const BenchFlags& flags) {
  std::vector<Workload> kinds;
  for (const int prompt : numbers("-p", flags.prompts, 0, kMaxTestTokens)) kinds.push_back({.prompt = prompt});
  for (const int count : numbers("-n", flags.generates, 0, kMaxTestTokens)) kinds.push_back({.generate = count});
  const std::vector<int> pairs = numbers("-pg", flags.pairs, 0, kMaxTestTokens);
  if (pairs.size() % 2 != 0) throw CLI::ValidationError("-pg", "takes two numbers, such as 512,128");
  for (size_t index = 0; index < pairs.size(); index += 2) kinds.push_back({pairs[index], pairs[index + 1]});
  std::erase_if(kinds, [](const Workload& kind) { return kind.tokens() == 0; });
  if (kinds.empty()) throw CLI::ValidationError("-p and -n are both 0, so there is nothing to time");

  std::vector<Workload> all;
  for (const int streams : numbers("--streams", flags.streams, 1, kMaxStreams)) {
    for (const int depth : numbers("-d", flags.depths, 0, kMaxTestTokens)) {
      for (const Workload& kind : kinds) {
        if (all.size() == kMaxListLength) throw CLI::ValidationError("the lists make too many tests");
        all.push_back({kind.prompt, kind.generate, depth, streams});
      }
    }
  }
  return all;
}

// Each needs the model loaded anew.
std::vector<Setup> setups(const BenchFlags& flags) {
  std::vector<Setup> all{{flags.engine}};
  for (size_t index = 0; index < std::size(kPlacementLists); ++index) {
    const auto& [names, field, help] = kPlacementLists[index];
    const Words& values = flags.placements[index];
    if (values.empty()) continue;
    if (all.size() * values.size() > kMaxListLength) throw CLI::ValidationError("the lists make too many tests");
    for (const Setup& setup : std::exchange(all, {})) {
      for (const std::string& value : values) {
        Setup& next = all.emplace_back(setup);
        next.flags.*field = value;
        if (values.size() == 1 || field == &EngineFlags::devices) continue;
        next.label +=
            fmt::format("{}{} {}", next.label.empty() ? "" : " ", names.substr(1, names.find(',') - 1), value);
      }
    }
  }
  for (const Setup& setup : std::exchange(all, {})) {
    setup.flags.split();  // wrong usage is told before anything slow
    for (const int threads : numbers("-t", flags.threads, 0, ThreadPool::kMaxThreads)) {
      all.emplace_back(setup).flags.device_options.threads = threads > 0 ? threads : default_thread_count();
    }
  }
  return all;
}

std::vector<CacheTypes> cache_types(const BenchFlags& flags) {
  std::vector<CacheTypes> all;
  for (const std::string& keys : flags.key_types) {
    for (const std::string& values : flags.value_types) {
      all.push_back(EngineFlags{.key_type = keys, .value_type = values}.cache_types());
    }
  }
  return all;
}

std::vector<std::filesystem::path> model_paths(const BenchFlags& flags) {
  std::vector<std::filesystem::path> paths(flags.paths.begin(), flags.paths.end());
  for (const std::string& name : flags.repositories) paths.push_back(ModelFlags{.repository = name}.resolve());
  if (paths.empty()) throw CLI::RequiredError("-m or -hf");
  return paths;
}

class Bench {
 public:
  explicit Bench(const BenchFlags& flags)
      : flags_(flags), workloads_(workloads(flags)), cache_types_(cache_types(flags)), report_(flags.format) {}

  void run() {
    const std::vector<Setup> all_setups = setups(flags_);
    for (const std::filesystem::path& path : model_paths(flags_)) {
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
  const auto list = [&](std::string_view names, Words& words, const char* help) {
    command.add_option(std::string(names), words, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->take_all()
        ->type_name("LIST");
  };
  list("-m,--model", flags->paths, "GGUF files or Hugging Face folders");
  list("--hf,--hfr,--hf-repo", flags->repositories, "Models to download: owner/name[:quant]");
  list("-p,--n-prompt", flags->prompts, "Prompt tokens (default: 512)");
  list("-n,--n-gen", flags->generates, "Tokens to generate (default: 128)");
  list("--pg", flags->pairs, "A prompt and then generation, timed together: 512,128");
  list("-d,--n-depth", flags->depths, "Tokens in the cache before the timed part (default: 0)");
  list("--streams", flags->streams, "Sequences at once; their speeds are summed (default: 1)");
  list("-t,--threads", flags->threads, "Host threads (default: one for each core)");
  for (size_t index = 0; index < std::size(kPlacementLists); ++index) {
    list(kPlacementLists[index].names, flags->placements[index], kPlacementLists[index].help);
  }
  list("--ctk,--cache-type-k", flags->key_types, "Type of the cached keys: f16 (default), bf16, q8_0, q4_0 or f32");
  list("--ctv,--cache-type-v", flags->value_types, "Type of the cached values");
  command.add_option("-r,--repetitions", flags->repetitions, "Timed runs of each test (default: 5)")
      ->check(CLI::Range(1, 1'000'000));
  command.add_option("--delay", flags->delay, "Seconds to wait before each test")->check(CLI::Range(0, 86'400));
  command.add_option("-o,--output", flags->format, "Output format (default: md)")
      ->check(CLI::IsMember({"md", "json", "jsonl", "csv"}));
  command.add_flag("--profile", flags->profile, "Also show the time and bytes of each kind of step");
  command.add_flag("--no-warmup", flags->no_warm_up, "Skip the untimed first run");
  command.add_option("--embd,--embeddings")->group("");  // the kind of model decides
  flags->engine.add_common_to(command);
  add_hub_settings(command);
  add_llama_flags(command);
  command.callback([flags] { Bench(*flags).run(); });
}

}  // namespace wayra::cli
