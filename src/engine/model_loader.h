#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/placement_plan.h"
#include "models/adapter.h"

namespace wayra {

// Which devices take a model, and how much of it.
struct DeviceSplit {
  std::vector<std::string> devices;  // none picks the fastest
  std::optional<int> gpu_layers;
  int cpu_expert_layers = 0;
  std::vector<double> shares;
  bool single = false;
  int main_device = 0;
  std::vector<double> mebibytes;  // the last holds for further devices too
};

struct AdapterFile {
  std::string path;
  float scale = 1;
};

struct LoaderOptions {
  using Progress = std::function<void(double share)>;

  DeviceSplit split;
  DeviceOptions device;
  std::vector<AdapterFile> adapters;
  // The plan, notes and warnings. Whichever thread runs a model may call it later.
  std::function<void(const std::string& line)> log;
  // What it returns is told how far that job has come, and dropped at its end.
  std::function<Progress(const std::string& job)> begin_job;
};

// Opens devices and loads models on them. It must outlive those models.
class ModelLoader {
 public:
  explicit ModelLoader(LoaderOptions options);
  ModelLoader(const ModelLoader&) = delete;
  ModelLoader& operator=(const ModelLoader&) = delete;

  Device& device() { return *group_; }

  // Whole on the first device, with no adapter. It goes ahead of `load`, which then sees what memory is left.
  std::unique_ptr<Model> load_draft(const ModelFile& file);

  // Leaves room for an engine with those options.
  std::unique_ptr<Model> load(const ModelFile& file, const EngineOptions& wanted);

  // As plan_memory, and logs the plan.
  EngineOptions fit(const Model& model, const EngineOptions& wanted);

  // Of the model from `load`, if a member holds any of it: "layers 0-7, output; 1.20 GiB of weights".
  std::string describe(const Model& model, int member) const;

 private:
  void note(const std::string& text) const;
  std::vector<std::unique_ptr<Device>> open_devices();
  std::unique_ptr<Device> open_sibling(int index) const;
  std::optional<int> add_sibling();
  int limited(int member, size_t place);

  LoaderOptions options_;
  std::vector<Adapter> adapters_;
  std::string family_;  // of the fastest device, if no device was named: "cuda"
  int next_sibling_ = 0;
  std::optional<DeviceGroup> group_;
  PlacementOptions placement_;
  std::vector<size_t> weight_bytes_;  // by member
};

}  // namespace wayra
