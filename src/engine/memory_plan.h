#pragma once

#include "engine/engine_options.h"
#include "engine/runner.h"

namespace wayra {

RunnerOptions runner_options(const EngineOptions& options);

// Fills in a `context`, `pages` or `max_sequences` of 0, so that the engine fits the device's free memory.
// The context is the model's own if that fits. The cache holds a context for each sequence, but takes no more than
// half of the memory unless one context needs it. Throws an Error if sizes that were given do not fit.
EngineOptions plan_memory(const Model& model, Device& device, EngineOptions options);

}  // namespace wayra
