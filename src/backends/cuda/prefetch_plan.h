#pragma once

#include "backends/cuda/launch.h"

namespace wayra::cuda {

// A product up to this size has most of its weights before its input.
inline constexpr size_t kRingBytes = size_t{20} << 20;

// Sets which coming weights each launch brings into the L2 cache, and when.
void plan_prefetches(Launches launches);

}  // namespace wayra::cuda
