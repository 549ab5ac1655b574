#pragma once

#include <CLI/CLI.hpp>
#include <string>

#include "device/device.h"
#include "engine/engine_options.h"

namespace wayra::cli {

// Where and how a model runs.
struct EngineFlags {
  std::string device;
  std::string gpu_layers;
  DeviceOptions device_options;
  std::string key_type = "f16";
  std::string value_type = "f16";

  // This object must outlive the parse.
  void add_to(CLI::App& command);
  void add_switches_to(CLI::App& command);  // only those that take no value

  std::unique_ptr<Device> open_device() const;
  CacheTypes cache_types() const;  // a type that the cache cannot have is wrong usage
};

// Shows its progress on stderr.
std::unique_ptr<Model> load_with_progress(const ModelFile& file, Device& device);

// As plan_memory. Says on stderr if the context is not what one would expect.
EngineOptions fit_to_device(const Model& model, Device& device, const EngineOptions& wanted);

}  // namespace wayra::cli
