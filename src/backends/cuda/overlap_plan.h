#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "backends/cuda/launch.h"

namespace wayra::cuda {

// Fills in the Overlap of a program's launches. `reserve_relays` gives memory that holds Relay::kNotYetSent, and the
// program leaves it so.
void plan_overlap(std::span<Launch* const> launches, const std::function<std::byte*(size_t)>& reserve_relays);

}  // namespace wayra::cuda
