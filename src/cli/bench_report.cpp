#include "cli/bench_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/ascii.h"
#include "base/moments.h"

namespace wayra::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kTableRow = "| {:<32} | {:>9} | {:<9} | {:>7} | {:<7} | {:>22} | {:>22} | {:>8} | {:>9} |\n";
constexpr const char* kTableRule =
    "| {0:-<32} | {0:->8}: | {0:-<9} | {0:->6}: | {0:-<7} | {0:->21}: | {0:->21}: | {0:->7}: | {0:->8}: |\n";

struct Summary {
  Moments seconds, speed, bytes_per_second;
  size_t model_bytes = 0;
  int64_t parameters = 0;
};

Summary summarize(const BenchResult& result) {
  Summary summary;
  for (const SpeedTest::Sample& sample : result.samples) {
    summary.seconds.add(sample.seconds);
    summary.speed.add(static_cast<double>(result.workload.tokens()) / sample.seconds);
    summary.bytes_per_second.add(static_cast<double>(sample.bytes) / sample.seconds);
  }
  for (const HostTensor& tensor : result.file->tensors) {
    summary.model_bytes += tensor.bytes.size();
    summary.parameters += tensor.shape.elements();
  }
  return summary;
}

// "pp512", "tg128 @ d4096", "pp64+tg32 x8"
std::string test_name(const Workload& workload) {
  std::string name = workload.prompt > 0 ? fmt::format("pp{}", workload.prompt) : "";
  if (workload.generate > 0) name += fmt::format("{}tg{}", name.empty() ? "" : "+", workload.generate);
  if (workload.depth > 0) name += fmt::format(" @ d{}", workload.depth);
  if (workload.streams > 1) name += fmt::format(" x{}", workload.streams);
  return name;
}

std::string cache_name(Type type) { return lower_case(type_info(type).name); }

int64_t nanoseconds(double seconds) { return static_cast<int64_t>(seconds * 1e9); }

Json fields(const BenchResult& result) {
  const Summary summary = summarize(result);
  Json row;
  row["model_filename"] = result.file->source;
  row["model_type"] = result.architecture;
  row["model_size"] = summary.model_bytes;
  row["model_n_params"] = summary.parameters;
  row["devices"] = result.device.name;
  row["device_info"] = result.device.description;
  row["placement"] = result.placement;
  row["n_threads"] = result.threads;
  row["type_k"] = cache_name(result.cache_types.keys);
  row["type_v"] = cache_name(result.cache_types.values);
  row["n_prompt"] = result.workload.prompt;
  row["n_gen"] = result.workload.generate;
  row["n_depth"] = result.workload.depth;
  row["n_streams"] = result.workload.streams;
  row["avg_ns"] = nanoseconds(summary.seconds.mean());
  row["stddev_ns"] = nanoseconds(summary.seconds.deviation());
  row["avg_ts"] = summary.speed.mean();
  row["stddev_ts"] = summary.speed.deviation();
  row["bytes_per_second"] = summary.bytes_per_second.mean();
  return row;
}

std::string dump(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string json_object(const BenchResult& result, int indent) {
  Json row = fields(result);
  for (const SpeedTest::Sample& sample : result.samples) {
    row["samples_ns"].push_back(nanoseconds(sample.seconds));
    row["samples_ts"].push_back(static_cast<double>(result.workload.tokens()) / sample.seconds);
  }
  return dump(row, indent);
}

void print_csv(const BenchResult& result, bool header) {
  const Json row = fields(result);
  std::vector<std::string> names, values;
  for (auto field = row.begin(); field != row.end(); ++field) {
    std::string quoted = "\"";
    for (const char letter : field->is_string() ? field->get<std::string>() : dump(*field)) {
      quoted.append(letter == '"' ? 2 : 1, letter);
    }
    names.push_back(field.key());
    values.push_back(quoted + '"');
  }
  if (header) fmt::print("{}\n", fmt::join(names, ","));
  fmt::print("{}\n", fmt::join(values, ","));
}

void print_table_row(const BenchResult& result, bool header) {
  if (header) {
    fmt::print(kTableRow, "model", "size", "device", "threads", "cache", "test", "t/s", "GB/s", "bandwidth");
    fmt::print(kTableRule, "");
  }
  const Summary summary = summarize(result);
  const std::filesystem::path path = (std::filesystem::path(result.file->source) / "").parent_path();
  fmt::print(kTableRow, path.filename().string(),
             fmt::format("{:.2f} GiB", static_cast<double>(summary.model_bytes) / (1 << 30)),
             result.device.name + (result.placement.empty() ? "" : " ") + result.placement, result.threads,
             cache_name(result.cache_types.keys) + "/" + cache_name(result.cache_types.values),
             test_name(result.workload),
             fmt::format("{:.2f} ± {:.2f}", summary.speed.mean(), summary.speed.deviation()),
             fmt::format("{:.1f}", summary.bytes_per_second.mean() / 1e9),
             fmt::format("{:.0f}%", 100 * summary.bytes_per_second.mean() / result.bandwidth));
}

}  // namespace

void BenchReport::add(const BenchResult& result) {
  if (format_ == "json") {
    fmt::print("{}\n{}", started_ ? "," : "[", json_object(result, 2));
  } else if (format_ == "jsonl") {
    fmt::print("{}\n", json_object(result, -1));
  } else if (format_ == "csv") {
    print_csv(result, !started_);
  } else {
    print_table_row(result, !started_);
  }
  started_ = true;
  std::fflush(stdout);
}

void BenchReport::finish() const {
  if (format_ == "json" && started_) fmt::print("\n]\n");
}

std::string format_profile(const Profile& profile, const BenchResult& result) {
  std::vector<std::pair<std::string, ProfileEntry>> rows(profile.begin(), profile.end());
  ProfileEntry total;
  for (const auto& [label, entry] : rows) {
    total.calls += entry.calls;
    total.seconds += entry.seconds;
    total.bytes += entry.bytes;
  }
  std::ranges::sort(rows, std::greater{}, [](const auto& row) { return row.second.seconds; });
  rows.emplace_back("total", total);

  std::string table = fmt::format("\n{} on {}, one step at a time; the device reads {:.1f} GB/s\n",
                                  test_name(result.workload), result.device.name, result.bandwidth / 1e9);
  table += fmt::format("{:>8} {:>10} {:>10} {:>6} {:>10} {:>8} {:>9}  {}\n", "calls", "ms", "us/call", "share",
                       "MB/call", "GB/s", "bandwidth", "step");
  for (const auto& [label, entry] : rows) {
    const auto calls = static_cast<double>(entry.calls);
    const auto bytes = static_cast<double>(entry.bytes);
    table +=
        fmt::format("{:8} {:10.3f} {:10.2f} {:5.1f}% {:10.3f} {:8.1f} {:8.0f}%  {}\n", entry.calls, entry.seconds * 1e3,
                    entry.seconds * 1e6 / calls, 100 * entry.seconds / total.seconds, bytes / 1e6 / calls,
                    bytes / entry.seconds / 1e9, 100 * bytes / entry.seconds / result.bandwidth, label);
  }
  return table;
}

}  // namespace wayra::cli
