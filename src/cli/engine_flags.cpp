#include "cli/engine_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/thread_pool.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/progress_line.h"

namespace wayra::cli {
namespace {

constexpr int kAllLayers = std::numeric_limits<int>::max();
constexpr double kMaxAmount = 1e12;

Type cache_type(const char* flag, const std::string& name) {
  const std::optional<Type> type = type_from_name(name);
  if (type && is_cache_type(*type)) return *type;
  throw CLI::ValidationError(
      flag, fmt::format("a cache of type {} is not implemented; use f16, bf16, q8_0, q4_0 or f32", name));
}

std::vector<std::string> items_of(std::string list) {
  std::ranges::replace(list, '/', ',');
  std::vector<std::string> items = list.empty() ? std::vector<std::string>{} : CLI::detail::split(list, ',');
  for (std::string& item : items) CLI::detail::trim(item);
  return items;
}

template <class Number>
Number number_of(const char* flag, std::string_view text, Number least, Number most) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc{} && end == text.data() + text.size() && value >= least && value <= most) return value;
  throw CLI::ValidationError(flag, fmt::format("'{}' is not a number from {} to {}", text, least, most));
}

int count_of(const char* flag, const std::string& text) {
  return text.empty() ? 0 : number_of(flag, text, 0, kAllLayers);
}

std::vector<double> amounts_of(const char* flag, const std::string& list) {
  std::vector<double> amounts;
  for (const std::string& item : items_of(list)) amounts.push_back(number_of(flag, item, 0.0, kMaxAmount));
  return amounts;
}

std::optional<int> gpu_layers_of(const std::string& text) {
  if (text.empty() || text == "auto" || text == "-1") return std::nullopt;
  return text == "all" || text == "-2" ? kAllLayers : count_of("-ngl", text);
}

AdapterFile scaled_adapter(const std::string& item) {
  constexpr float kMaxScale = 1e6;
  const size_t colon = item.rfind(':');
  if (colon == std::string::npos)
    throw CLI::ValidationError("--lora-scaled", "takes FILE:SCALE, such as style.gguf:0.5");
  return {item.substr(0, colon), number_of("--lora-scaled", item.substr(colon + 1), -kMaxScale, kMaxScale)};
}

}  // namespace

void add_kernel_flags(CLI::App& command, DeviceOptions& options) {
  command.add_option("--subgroup-width", options.subgroup_width,
                     "OpenCL, Vulkan, SYCL: the width to run at; 1 for none");
  command.add_flag("!--no-pdl", options.pdl, "CUDA: no programmatic dependent launch");
  command.add_flag("--baseline-gpu", options.baseline_gpu, "CUDA: the kernels for sm_75 to sm_89, on any GPU");
}

void EngineFlags::add_to(CLI::App& command) {
  begin_group(command, "Devices and memory");
  command.add_option("--dev,--device", devices, "cpu, cuda, vulkan, cuda0,cuda1 ... (default: the fastest present)")
      ->type_name("LIST");
  command
      .add_option("--ngl,--gpu-layers,--n-gpu-layers", gpu_layers,
                  "Layers to keep off the CPU: a number, all or auto (default: as many as fit)")
      ->type_name("N");
  command.add_option("--ncmoe,--n-cpu-moe", cpu_expert_layers, "Keep the experts of the first N layers on the CPU")
      ->type_name("N");
  command.add_option("--ts,--tensor-split", shares, "Each device's share of the layers: 3,1")->type_name("LIST");
  command.add_option("--sm,--split-mode", split_mode, "layer (default), or none for one device")->type_name("MODE");
  command.add_option("--mg,--main-gpu", main_device, "The device to use first, or alone with -sm none")->type_name("N");
  command.add_option("-t,--threads", device_options.threads, "Host threads (default: one for each core)")
      ->check(CLI::Range(-1, ThreadPool::kMaxThreads));
  command.add_option("--ctk,--cache-type-k", key_type, "Type of the cached keys: f16, bf16, q8_0, q4_0 or f32")
      ->type_name("TYPE")
      ->capture_default_str();
  command.add_option("--ctv,--cache-type-v", value_type, "Type of the cached values")
      ->type_name("TYPE")
      ->capture_default_str();
  add_common_to(command);
}

void EngineFlags::add_common_to(CLI::App& command) {
  command.add_flag_callback(
      "--cmoe,--cpu-moe", [this] { cpu_expert_layers = std::to_string(kAllLayers); }, "Keep all experts on the CPU");
  command.add_option("--device-memory", memory_limits, "The most MiB to use on each device but the CPU: 8000,4000")
      ->type_name("LIST");
  const auto add_adapters = [&](const char* name, bool scaled, const char* help) {
    const auto add = [this, scaled](const std::string& list) {
      for (const std::string& item : CLI::detail::split(list, ',')) {
        adapters.push_back(scaled ? scaled_adapter(item) : AdapterFile{item});
      }
    };
    command.add_option_function<std::string>(name, add, help)->type_name("LIST")->trigger_on_parse();
  };
  add_adapters("--lora", false, "LoRA adapters in GGUF form, with commas between");
  add_adapters("--lora-scaled", true, "The same as FILE:SCALE");
  add_kernel_flags(command, device_options);
  command.add_flag("--deterministic", device_options.deterministic,
                   "The same bits in any batch, at some cost in speed");
  command.add_option("--ot,--override-tensor")
      ->each([this](const std::string&) { overrides_tensors = true; })
      ->group("");
  const auto list = [] {
    list_devices();
    throw CLI::Success();
  };
  command.add_flag_callback("--list-devices", list)->group("");
}

DeviceSplit EngineFlags::split() const {
  // Splitting by layer gives the results that splitting rows or tensors would.
  if (!split_mode.empty() && split_mode != "none" && split_mode != "layer" && split_mode != "row" &&
      split_mode != "tensor") {
    throw CLI::ValidationError("-sm", fmt::format("'{}' is neither layer nor none", split_mode));
  }
  DeviceSplit split{.devices = items_of(devices == "auto" ? "" : devices),
                    .gpu_layers = gpu_layers_of(gpu_layers),
                    .cpu_expert_layers = count_of("--n-cpu-moe", cpu_expert_layers),
                    .shares = amounts_of("-ts", shares),
                    .single = split_mode == "none",
                    .main_device = count_of("-mg", main_device),
                    .mebibytes = amounts_of("--device-memory", memory_limits)};
  if (std::ranges::count(split.devices, "") > 0) throw CLI::ValidationError("-dev", "a name is missing from the list");
  if (devices == "none" || split.gpu_layers == 0) return {.devices = {devices == "reference" ? devices : "cpu"}};
  // Beside -ot, -ngl 99 does not mean that everything fits.
  if (overrides_tensors) split.gpu_layers.reset();
  if (split.single && !split.devices.empty()) {
    if (split.main_device >= std::ssize(split.devices)) {
      throw CLI::ValidationError("-mg", fmt::format("must be below {}, the count of -dev", split.devices.size()));
    }
    split.devices = {std::string(split.devices[split.main_device])};
  }
  if (split.single) split.shares.clear();
  return split;
}

CacheTypes EngineFlags::cache_types() const { return {cache_type("-ctk", key_type), cache_type("-ctv", value_type)}; }

LoaderOptions EngineFlags::loader_options() const {
  const auto log = [](const std::string& line) { fmt::print(stderr, "{}\n", line); };
  if (overrides_tensors) log("note: in place of -ot and -ngl, what does not fit goes to the CPU, experts first");
  const auto begin_job = [](const std::string& job) {
    return [job, line = std::make_shared<ProgressLine>(false)](double share) { line->show(job, share); };
  };
  return {split(), device_options, adapters, log, begin_job};
}

}  // namespace wayra::cli
