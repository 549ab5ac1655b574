#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "device/device_group.h"
#include "engine/engine_options.h"
#include "models/placement.h"

namespace wayra {

struct PlacementOptions {
  std::vector<int> members{0};  // that take layers, in this order
  // Opens one more, if there is one. It is asked before anything goes to the CPU.
  std::function<std::optional<int>()> add_member;
  std::vector<double> shares;     // of the layers, for each member; without them, of the bytes by free memory
  std::optional<int> gpu_layers;  // the last so many layers stay off the CPU, the output counting as one
  int cpu_expert_layers = 0;      // the experts of the first so many layers go to the CPU
};

// Finds room for the weights, and for the cache and working buffers of `wanted`; with no context given, for 4096
// tokens. What does not fit goes to the CPU: the embedding table, then the experts of the first layers, then those
// layers. Throws an Error if `gpu_layers` asks for more weights than fit.
Placement plan_placement(const ModelFile& file, DeviceGroup& devices, PlacementOptions options, EngineOptions wanted);

}  // namespace wayra
