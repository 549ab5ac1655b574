#pragma once

#include "backends/cuda/launch.h"

namespace wayra::cuda {

// Sets which coming weights each launch brings into the L2 cache, and when.
void plan_prefetches(Launches launches);

}  // namespace wayra::cuda
