#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "engine/layer_caches.h"
#include "engine/model_loader.h"

namespace wayra::cli {

// Those that choose among a device's kernels. `options` must outlive the parse.
void add_kernel_flags(CLI::App& command, DeviceOptions& options);

// Where and how a model runs. Lists take commas or, as in llama-bench, slashes.
struct EngineFlags {
  // Each of these may be empty.
  std::string devices, gpu_layers, cpu_expert_layers, shares, split_mode, main_device, memory_limits;
  DeviceOptions device_options;
  std::string key_type = "f16";
  std::string value_type = "f16";
  std::vector<AdapterFile> adapters;
  bool overrides_tensors = false;  // llama.cpp's -ot

  // This object must outlive the parse.
  void add_to(CLI::App& command);
  void add_common_to(CLI::App& command);  // only those of which `bench` takes no list

  // The flags above as values. Wrong usage is a CLI::ValidationError.
  DeviceSplit split() const;
  CacheTypes cache_types() const;
  LoaderOptions loader_options() const;  // with progress and notes on stderr
};

}  // namespace wayra::cli
