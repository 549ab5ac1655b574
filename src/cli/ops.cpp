#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <map>

#include "base/ascii.h"
#include "base/thread_pool.h"
#include "cli/commands.h"
#include "cli/engine_flags.h"
#include "device/registry.h"
#include "ops/checker.h"
#include "ops/support.h"
#include "ops/timing.h"

namespace wayra::cli {
namespace {

using namespace harness;

// One fault tends to fail hundreds of cases; later ones of an op get two lines each.
constexpr int kDetailedFailures = 3;

struct OpsFlags {
  std::string mode;
  std::string device;
  std::vector<std::string> ops;
  std::string text;
  std::pair<size_t, size_t> shard{1, 1};
  Coverage coverage;
  DeviceOptions options;
  int64_t shrink = 1;
  bool verbose = false;

  // Of recipes or benchmarks.
  template <class Entry>
  std::vector<Entry> select(std::vector<Entry> entries) const {
    for (const std::string& op : ops) {
      require(std::ranges::any_of(entries, [&](const Entry& entry) { return equal_ignoring_case(entry.op, op); }),
              "`wayra ops {}` has nothing for the op {}; `wayra ops support` lists the names", mode, op);
    }
    size_t index = 0;
    std::erase_if(entries, [&](const Entry& entry) {
      const auto names = [&](const std::string& op) { return equal_ignoring_case(entry.op, op); };
      const bool wanted =
          (ops.empty() || std::ranges::any_of(ops, names)) && entry.name.find(text) != std::string::npos;
      return !wanted || index++ % shard.second != shard.first - 1;
    });
    return entries;
  }

  std::vector<std::string> devices() const {
    if (!device.empty()) return {device};
    std::vector<std::string> names;
    for (const DeviceInfo& info : survey_devices().devices) {
      if (info.name != "reference") names.push_back(info.name);
    }
    return names;
  }

  std::string command_for(const std::string& name, const Recipe& recipe) const {
    std::string command = fmt::format("wayra ops test -dev {} -o {} -p '{}'", name, recipe.op, recipe.name);
    if (coverage.seed != Coverage().seed) command += fmt::format(" --seed {}", coverage.seed);
    if (options.threads != 0) command += fmt::format(" -t {}", options.threads);
    if (options.subgroup_width != 0) command += fmt::format(" --subgroup-width {}", options.subgroup_width);
    return command + (coverage.full ? " --full" : "") + (coverage.large ? " --large" : "") +
           (options.pdl ? "" : " --no-pdl") + (options.baseline_gpu ? " --baseline-gpu" : "");
  }
};

// By Verdict::Kind.
using Counts = std::array<int, 3>;

std::string describe(const Counts& counts) {
  return fmt::format("{} passed, {} failed, {} skipped", counts[0], counts[1], counts[2]);
}

void test_device(const OpsFlags& flags, const std::string& name, const std::vector<Recipe>& recipes, Counts& total) {
  Checker checker(name, flags.options);
  const DeviceInfo info = checker.device().info();
  fmt::print("{}: {}\n", info.name, info.description);
  std::map<std::string, Counts> by_op;
  for (const Recipe& recipe : recipes) {
    if (flags.verbose) fmt::print(stderr, "{} {}\n", recipe.op, recipe.name);
    const Verdict verdict = checker.check(recipe);
    ++total[verdict.kind];
    const int alike = ++by_op[recipe.op][verdict.kind];
    if (verdict.kind == Verdict::skipped && flags.verbose) fmt::print(stderr, "  skipped: {}\n", verdict.details);
    if (verdict.kind != Verdict::failed) continue;
    const size_t shown = alike <= kDetailedFailures ? std::string::npos : verdict.details.find('\n') + 1;
    fmt::print("FAILED: {}\n{}", flags.command_for(name, recipe), verdict.details.substr(0, shown));
    std::fflush(stdout);
  }
  for (const auto& [op, counts] : by_op) {
    if (counts[Verdict::failed] + counts[Verdict::skipped] > 0) fmt::print("  {:<16} {}\n", op, describe(counts));
  }
}

void test(const OpsFlags& flags) {
  const std::vector<Recipe> recipes = flags.select(all_recipes(flags.coverage));
  Counts total{};
  for (const std::string& name : flags.devices()) test_device(flags, name, recipes, total);
  fmt::print("{}\n", describe(total));
  if (total[Verdict::failed] > 0 || total[Verdict::passed] == 0) throw CLI::RuntimeError(1);
}

void perf(const OpsFlags& flags) {
  const std::vector<Benchmark> rows = flags.select(all_benchmarks(flags.shrink));
  require(!rows.empty(), "no row has '{}' in its name", flags.text);
  const auto device = open_device(flags.device, flags.options);
  const DeviceInfo info = device->info();
  const bool on_host = info.name == "cpu" || info.name == "reference";
  const Timing copy = on_host ? measure_memcpy((size_t{256} << 20) / flags.shrink, flags.options.threads)
                              : measure(*device, plain_copy(flags.shrink));
  fmt::print("{}: {}\n{} moves {:.1f} GB/s, read plus written\n\n", info.name, info.description,
             on_host ? "memcpy" : "a dense copy", copy.rate() / 1e9);
  fmt::print("{:<16} {:<52} {:>10} {:>8} {:>8} {:>9}\n", "op", "case", "us", "GB/s", "of copy", "GFLOP/s");
  for (const Benchmark& row : rows) {
    fmt::print("{:<16} {:<52} ", row.op, row.name);
    try {
      const Timing timing = measure(*device, row);
      const std::string speed =
          row.operations == 0 ? "" : fmt::format(" {:9.1f}", row.operations / timing.seconds / 1e9);
      fmt::print("{:10.1f} {:8.1f} {:7.0f}%{}\n", timing.seconds * 1e6, timing.rate() / 1e9,
                 100 * timing.rate() / copy.rate(), speed);
    } catch (const Declined&) {
      fmt::print("{:>10}\n", "declined");
    }
    std::fflush(stdout);
  }
}

void support(const OpsFlags& flags) {
  std::vector<Recipe> recipes = flags.select(all_recipes(flags.coverage));
  std::erase_if(recipes, [](const Recipe& recipe) { return recipe.op == "GRAPH"; });
  std::string head = "| op |";
  std::string rule = "|---|";
  std::map<std::string, std::vector<std::string_view>> rows;
  for (const std::string& name : flags.devices()) {
    const auto device = open_device(name, flags.options);
    head += fmt::format(" {} |", device->info().name);
    rule += "---|";
    for (const auto& [op, cell] : survey_support(*device, recipes)) rows[op].push_back(cell);
  }
  fmt::print("{}\n{}\n", head, rule);
  for (const auto& [op, cells] : rows) fmt::print("| {} | {} |\n", op, fmt::join(cells, " | "));
}

}  // namespace

void add_ops(CLI::App& app) {
  const auto flags = std::make_shared<OpsFlags>();
  CLI::App& command = *app.add_subcommand("ops", "Check the ops, time them, or list what each device runs");
  command.add_option("mode", flags->mode, "test, perf or support")
      ->required()
      ->check(CLI::IsMember({"test", "perf", "support"}));
  command.add_option("-b,--dev,--device", flags->device,
                     "cpu, cuda, vulkan1 ... (default: all present; for perf, the fastest)");
  command.add_option("-o,--op", flags->ops, "Only these ops, by ggml's names: CPY,RMS_NORM")
      ->delimiter(',')
      ->take_all()
      ->allow_extra_args(false);
  command.add_option("-p,--case", flags->text, "Only the cases that have this text in their name");
  command.add_option("--shard", flags->shard, "i/n: only the ith of n equal shares, from 1")->delimiter('/');
  command.add_flag("--full", flags->coverage.full, "test: whole grids, and the sizes of real models");
  command.add_flag("--large", flags->coverage.large, "test: also tensors beyond 2^31 elements, which need 9 GiB");
  command.add_option("--seed", flags->coverage.seed, "test: of the random shapes, layouts and graphs")
      ->capture_default_str();
  command.add_flag("-v,--verbose", flags->verbose, "test: name each case before it runs, and say why one is skipped");
  command.add_option("--shrink", flags->shrink, "perf: divide the sizes, for a slow device")
      ->check(CLI::IsMember({1, 2, 4, 8, 16, 32, 64, 128, 256}));
  command.add_option("-t,--threads", flags->options.threads, "Host threads")
      ->check(CLI::Range(0, ThreadPool::kMaxThreads));
  add_kernel_flags(command, flags->options);
  command.callback([flags] {
    const auto [index, count] = flags->shard;
    if (index < 1 || index > count) throw CLI::ValidationError("--shard", "it takes i/n, with i from 1 to n");
    (flags->mode == "test" ? test : flags->mode == "perf" ? perf : support)(*flags);
  });
}

}  // namespace wayra::cli
