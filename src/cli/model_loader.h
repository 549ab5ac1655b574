#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/engine_flags.h"
#include "engine/placement_plan.h"
#include "models/adapter.h"

namespace wayra::cli {

// Opens the devices that the flags name and loads models on them, with progress and notes on stderr.
// It must outlive those models.
class ModelLoader {
 public:
  explicit ModelLoader(const EngineFlags& flags);
  ModelLoader(const ModelLoader&) = delete;
  ModelLoader& operator=(const ModelLoader&) = delete;

  Device& device() { return *group_; }

  // Whole on the first device, with no adapter. It goes ahead of `load`, which then sees what memory is left.
  std::unique_ptr<Model> load_draft(const ModelFile& file);

  // Leaves room for an engine with those options.
  std::unique_ptr<Model> load(const ModelFile& file, const EngineOptions& wanted);

  // As plan_memory, and prints the plan.
  EngineOptions fit(const Model& model, const EngineOptions& wanted);

  // Of the model from `load`, if a member holds any of it: "layers 0-7, output; 1.20 GiB of weights".
  std::string describe(const Model& model, int member) const;

 private:
  std::vector<std::unique_ptr<Device>> open_devices();
  std::unique_ptr<Device> open_sibling(int index) const;
  std::optional<int> add_sibling();
  int limited(int member, size_t place);

  EngineFlags::Split split_;
  DeviceOptions device_options_;
  std::vector<Adapter> adapters_;
  std::string family_;  // of the fastest device, if no device was named: "cuda"
  int next_sibling_ = 0;
  std::optional<DeviceGroup> group_;
  PlacementOptions placement_;
  std::vector<size_t> weight_bytes_;  // by member
};

}  // namespace wayra::cli
