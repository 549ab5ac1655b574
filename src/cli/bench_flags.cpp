#include "cli/bench_flags.h"

#include <fmt/format.h>

#include <charconv>
#include <utility>

#include "base/processors.h"
#include "base/thread_pool.h"
#include "cli/llama_flags.h"
#include "cli/model_flags.h"

namespace wayra::cli {
namespace {

constexpr int kMaxTestTokens = 1 << 24;
constexpr int kMaxStreams = 4096;
constexpr size_t kMaxListLength = 10000;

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

// Each word is a number, or a range as llama-bench writes it: first-last, first-last+step or first-last*factor.
std::vector<int> numbers(const char* flag, const std::vector<std::string>& words, int least, int most) {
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

}  // namespace

void BenchFlags::add_to(CLI::App& command) {
  const auto list = [&](std::string_view names, Words& words, const char* help) {
    command.add_option(std::string(names), words, help)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->take_all()
        ->type_name("LIST");
  };
  list("-m,--model", paths_, "GGUF files or Hugging Face folders");
  list("--hf,--hfr,--hf-repo", repositories_, "Models to download: owner/name[:quant]");
  list("-p,--n-prompt", prompts_, "Prompt tokens (default: 512)");
  list("-n,--n-gen", generates_, "Tokens to generate (default: 128)");
  list("--pg", pairs_, "A prompt and then generation, timed together: 512,128");
  list("-d,--n-depth", depths_, "Tokens in the cache before the timed part (default: 0)");
  list("--streams", streams_, "Sequences at once; their speeds are summed (default: 1)");
  list("-t,--threads", threads_, "Host threads (default: one for each core)");
  placements_.resize(std::size(kPlacementLists));
  for (size_t index = 0; index < std::size(kPlacementLists); ++index) {
    list(kPlacementLists[index].names, placements_[index], kPlacementLists[index].help);
  }
  list("--ctk,--cache-type-k", key_types_, "Type of the cached keys: f16 (default), bf16, q8_0, q4_0 or f32");
  list("--ctv,--cache-type-v", value_types_, "Type of the cached values");
  command.add_option("-r,--repetitions", repetitions, "Timed runs of each test (default: 5)")
      ->check(CLI::Range(1, 1'000'000));
  command.add_option("--delay", delay, "Seconds to wait before each test")->check(CLI::Range(0, 86'400));
  command.add_option("-o,--output", format, "Output format (default: md)")
      ->check(CLI::IsMember({"md", "json", "jsonl", "csv"}));
  command.add_flag("--profile", profile, "Also show the time and bytes of each kind of step");
  command.add_flag("--no-warmup", no_warm_up, "Skip the untimed first run");
  command.add_option("--embd,--embeddings")->group("");  // the kind of model decides
  engine_.add_common_to(command);
  add_hub_settings(command);
  add_llama_flags(command);
}

std::vector<Workload> BenchFlags::workloads() const {
  std::vector<Workload> kinds;
  for (const int prompt : numbers("-p", prompts_, 0, kMaxTestTokens)) kinds.push_back({.prompt = prompt});
  for (const int count : numbers("-n", generates_, 0, kMaxTestTokens)) kinds.push_back({.generate = count});
  const std::vector<int> pairs = numbers("-pg", pairs_, 0, kMaxTestTokens);
  if (pairs.size() % 2 != 0) throw CLI::ValidationError("-pg", "takes two numbers, such as 512,128");
  for (size_t index = 0; index < pairs.size(); index += 2) kinds.push_back({pairs[index], pairs[index + 1]});
  std::erase_if(kinds, [](const Workload& kind) { return kind.tokens() == 0; });
  if (kinds.empty()) throw CLI::ValidationError("-p and -n are both 0, so there is nothing to time");

  std::vector<Workload> all;
  for (const int streams : numbers("--streams", streams_, 1, kMaxStreams)) {
    for (const int depth : numbers("-d", depths_, 0, kMaxTestTokens)) {
      for (const Workload& kind : kinds) {
        if (all.size() == kMaxListLength) throw CLI::ValidationError("the lists make too many tests");
        all.push_back({kind.prompt, kind.generate, depth, streams});
      }
    }
  }
  return all;
}

std::vector<Setup> BenchFlags::setups() const {
  std::vector<Setup> all{{engine_}};
  for (size_t index = 0; index < std::size(kPlacementLists); ++index) {
    const auto& [names, field, help] = kPlacementLists[index];
    const Words& values = placements_[index];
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
    for (const int threads : numbers("-t", threads_, 0, ThreadPool::kMaxThreads)) {
      all.emplace_back(setup).flags.device_options.threads = threads > 0 ? threads : default_thread_count();
    }
  }
  return all;
}

std::vector<CacheTypes> BenchFlags::cache_types() const {
  std::vector<CacheTypes> all;
  for (const std::string& keys : key_types_) {
    for (const std::string& values : value_types_) {
      all.push_back(EngineFlags{.key_type = keys, .value_type = values}.cache_types());
    }
  }
  return all;
}

std::vector<std::filesystem::path> BenchFlags::model_paths() const {
  std::vector<std::filesystem::path> paths(paths_.begin(), paths_.end());
  for (const std::string& name : repositories_) paths.push_back(ModelFlags{.repository = name}.resolve());
  if (paths.empty()) throw CLI::RequiredError("-m or -hf");
  return paths;
}

}  // namespace wayra::cli
