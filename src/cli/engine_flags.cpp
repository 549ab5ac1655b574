#include "cli/engine_flags.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/thread_pool.h"
#include "cli/progress_line.h"
#include "device/registry.h"
#include "engine/memory_plan.h"

namespace wayra::cli {
namespace {

Type cache_type(const char* flag, const std::string& name) {
  const std::optional<Type> type = type_from_name(name);
  if (type && is_cache_type(*type)) return *type;
  throw CLI::ValidationError(
      flag, fmt::format("a cache of type {} is not implemented; use f16, bf16, q8_0, q4_0 or f32", name));
}

}  // namespace

void EngineFlags::add_to(CLI::App& command) {
  command.add_option("--dev,--device", device, "cpu, cuda, cuda1, reference ... (default: the fastest present)");
  command.add_option("--ngl,--gpu-layers,--n-gpu-layers", gpu_layers, "0 means -dev cpu; any other value, all layers");
  command.add_option("-t,--threads", device_options.threads, "Host threads (default: one for each core)")
      ->check(CLI::Range(-1, ThreadPool::kMaxThreads));
  command.add_option("--ctk,--cache-type-k", key_type, "Type of the cached keys: f16, bf16, q8_0, q4_0 or f32")
      ->capture_default_str();
  command.add_option("--ctv,--cache-type-v", value_type, "Type of the cached values")->capture_default_str();
  add_switches_to(command);
}

void EngineFlags::add_switches_to(CLI::App& command) {
  command.add_flag_callback(
      "--no-pdl", [this] { device_options.pdl = false; }, "CUDA: no programmatic dependent launch");
  command.add_flag("--baseline-gpu", device_options.baseline_gpu, "CUDA: the kernels for sm_75 to sm_89, on any GPU");
  command
      .add_option("--subgroup-width", device_options.subgroup_width,
                  "OpenCL, Vulkan, SYCL: run at this width (default: the device's own); 1 uses no sub-groups")
      ->check(CLI::IsMember({1, 4, 8, 16, 32, 64, 128}));
  command.add_flag("--deterministic", device_options.deterministic,
                   "The same bits in any batch, at some cost in speed");
}

std::unique_ptr<Device> EngineFlags::open_device() const {
  DeviceOptions options = device_options;
  options.threads = std::max(options.threads, 0);  // llama.cpp's default is -1
  if (device == "none" || (gpu_layers == "0" && device != "reference")) return wayra::open_device("cpu", options);
  return wayra::open_device(device == "auto" ? "" : device, options);
}

CacheTypes EngineFlags::cache_types() const { return {cache_type("-ctk", key_type), cache_type("-ctv", value_type)}; }

std::unique_ptr<Model> load_with_progress(const ModelFile& file, Device& device) {
  ProgressLine progress(false);
  const std::string job = fmt::format("loading on {}", device.info().name);
  return load_model(file, device, [&](double share) { progress.show(job, share); });
}

EngineOptions fit_to_device(const Model& model, Device& device, const EngineOptions& wanted) {
  const int64_t trained = model.info().trained_context;
  if (wanted.context > trained && !model.info().learned_positions) {
    fmt::print(stderr, "warning: the model was trained on a context of {} tokens, less than {}\n", trained,
               wanted.context);
  }
  const EngineOptions options = plan_memory(model, device, wanted).options;
  if (wanted.context == 0 && options.context < trained) {
    fmt::print(stderr, "note: the context is {} tokens, not the model's {}, to fit the memory of {}; -c sets it\n",
               options.context, trained, device.info().name);
  }
  return options;
}

}  // namespace wayra::cli
