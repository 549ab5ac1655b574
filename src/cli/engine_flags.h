#pragma once

#include <CLI/CLI.hpp>
#include <optional>
#include <string>
#include <vector>

#include "device/device.h"
#include "engine/layer_caches.h"

namespace wayra::cli {

// Where and how a model runs. Lists take commas or, as in llama-bench, slashes.
struct EngineFlags {
  struct AdapterFile {
    std::string path;
    float scale = 1;
  };

  // Each of these may be empty.
  std::string devices, gpu_layers, cpu_expert_layers, shares, split_mode, main_device, memory_limits;
  DeviceOptions device_options;
  std::string key_type = "f16";
  std::string value_type = "f16";
  std::vector<AdapterFile> adapters;

  // This object must outlive the parse.
  void add_to(CLI::App& command);
  void add_common_to(CLI::App& command);  // only those of which `bench` takes no list

  // The flags above as values. Wrong usage is a CLI::ValidationError.
  struct Split {
    std::vector<std::string> devices;  // none picks the fastest
    std::optional<int> gpu_layers;
    int cpu_expert_layers = 0;
    std::vector<double> shares;
    bool single = false;
    int main_device = 0;
    std::vector<double> mebibytes;  // the last holds for further devices too
  };
  Split split() const;
  CacheTypes cache_types() const;
};

}  // namespace wayra::cli
