#pragma once

#include <vector>

#include "engine/engine_options.h"
#include "engine/runner.h"

namespace wayra {

RunnerOptions runner_options(const ModelInfo& model, const EngineOptions& options, int prefill_chunk);
RunnerOptions draft_runner_options(const RunnerOptions& main);

// Left free for executables, and for whatever else uses the device.
size_t margin_bytes(const DeviceInfo& device);

struct MemoryPlan {
  EngineOptions options;
  std::vector<size_t> cache_bytes;  // on each member of the model's group, or on its one device
  size_t working_bytes = 0;         // of buffers besides the cache; each member that computes takes up to this
};

// Fills in a `context`, `pages` or `max_sequences` of 0, so that the engine fits the free memory of each device.
// The context is the model's own if that fits. The cache holds a context for each sequence, but takes no more than
// half of the memory unless one context needs it. Throws an Error if sizes that were given do not fit.
MemoryPlan plan_memory(const Model& model, Device& device, EngineOptions options);

}  // namespace wayra
