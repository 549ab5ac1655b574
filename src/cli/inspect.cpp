#include <algorithm>
#include <limits>
#include <map>
#include <memory>

#include "base/error.h"
#include "base/portable.h"
#include "base/printable.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "engine/memory_plan.h"
#include "models/model.h"

namespace wayra::cli {
namespace {

struct InspectFlags {
  ModelFlags model;
  int context = 0;
  bool full = false;
};

template <class T>
std::string show(const T& value, bool full) {
  constexpr size_t kTextBytes = 80;
  constexpr size_t kElements = 5;
  if constexpr (kIsArray<T>) {
    const size_t shown = full ? value.size() : std::min(value.size(), kElements);
    std::string list = "[";
    for (size_t i = 0; i < shown; ++i)
      list.append(i == 0 ? "" : ", ").append(show<typename T::value_type>(value[i], full));
    return list + (shown < value.size() ? fmt::format(", ... {} in all]", value.size()) : "]");
  } else if constexpr (std::is_same_v<T, std::string>) {
    return '"' + printable(value, full ? value.size() : kTextBytes) + '"';
  } else {
    return fmt::to_string(value);
  }
}

void print_metadata(const Metadata& metadata, bool full) {
  fmt::print("metadata: {} keys\n", metadata.entries().size());
  for (const auto& [key, value] : metadata.entries()) {
    const std::string shown = std::visit([&](const auto& held) { return show(held, full); }, value);
    fmt::print("  {:<44} {:<9} {}\n", printable(key), type_name(value), shown);
  }
}

struct Totals {
  size_t tensors = 0;
  size_t bytes = 0;
  int64_t weights = 0;

  void add(const HostTensor& tensor) {
    ++tensors;
    bytes += byte_size(tensor.type, tensor.shape);
    weights += tensor.shape.elements();
  }

  void print(std::string_view label) const {
    fmt::print("  {:<5} {:>5} tensors {:>17} weights {:>11} {:>6.2f} bits each\n", label, tensors,
               fmt::group_digits(weights), in_binary_units(bytes), bits_each(bytes, weights));
  }
};

// Returns their bytes.
size_t print_tensors(const std::vector<HostTensor>& tensors) {
  fmt::print("\ntensors: {}\n", tensors.size());
  Totals all;
  std::map<Type, Totals> by_type;
  for (const HostTensor& tensor : tensors) {
    fmt::print("  {:<44} {:<5} {:<20} {:>11}\n", printable(tensor.name), tensor.type, tensor.shape,
               in_binary_units(byte_size(tensor.type, tensor.shape)));
    all.add(tensor);
    by_type[tensor.type].add(tensor);
  }
  fmt::print("\ntypes:\n");
  for (const auto& [type, totals] : by_type) totals.print(format_as(type));
  all.print("all");
  return all.bytes;
}

// As `run` would take it.
void print_memory(const ModelInfo& info, size_t weight_bytes, int64_t context) {
  if (context == 0) context = info.trained_context;
  const auto tokens = static_cast<int>(std::min<int64_t>(context, kMaxCacheTokens));
  CacheSizes sizes = runner_options(info, {.context = tokens}, DeviceInfo().prefill_chunk).cache_sizes();
  sizes.pages = ceil_div<int64_t>(context, kPageTokens);
  double pages = 0, states = 0;
  for (const LayerMemory& layer : info.layers) {
    (std::holds_alternative<RecurrentState>(layer) ? states : pages) += static_cast<double>(cache_bytes(layer, sizes));
  }
  fmt::print("\nmemory for a context of {} tokens (trained for {}), without working buffers:\n", context,
             info.trained_context);
  fmt::print("  weights  {:>11}\n  KV cache {:>11}\n", in_binary_units(weight_bytes), in_binary_units(pages));
  if (states > 0) fmt::print("  states   {:>11}\n", in_binary_units(states));
  fmt::print("  total    {:>11}\n", in_binary_units(static_cast<double>(weight_bytes) + pages + states));
}

// A sound file is worth looking at even if its model cannot be run.
void print_cannot_run(const Error& error) { fmt::print("\nthis model cannot be run: {}\n", error.what()); }

void inspect(const InspectFlags& flags) {
  const std::filesystem::path path = flags.model.resolve();
  ModelFile file;
  try {
    file = open_model_file(path);
  } catch (const Error& error) {
    if (!std::filesystem::is_directory(path)) throw;
    print_tensors(read_safetensors(path));
    return print_cannot_run(error);
  }
  print_metadata(file.metadata, flags.full);
  const size_t weight_bytes = print_tensors(file.tensors);
  try {
    print_memory(describe_model(file), weight_bytes, flags.context);
  } catch (const Error& error) {
    print_cannot_run(error);
  }
}

}  // namespace

void add_inspect(CLI::App& app) {
  const auto flags = std::make_shared<InspectFlags>();
  CLI::App& command = *app.add_subcommand("inspect", "Show a model's metadata, its tensors and the memory it needs");
  flags->model.add_to(command);
  command.add_option("path", flags->model.path, "The same as -m")->excludes("-m");
  command.add_option("-c,--ctx-size", flags->context, "Tokens of context; 0 takes the model's own")
      ->check(CLI::Range(0, std::numeric_limits<int>::max()));
  command.add_flag("--full", flags->full, "Print long texts and arrays whole");
  command.callback([flags] { inspect(*flags); });
}

}  // namespace wayra::cli
