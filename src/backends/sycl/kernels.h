#pragma once

#include <sycl/sycl.hpp>

#include "backends/portable/launch.h"

// The part of this back end that needs a SYCL compiler.
namespace wayra::sycl_backend {

// Asks for sub-groups of `width`, where the target lets a kernel ask. A width of 1 does without them.
sycl::event enqueue(sycl::queue& queue, const portable::Launch& launch, int width);

// The width at which a kernel that asks for `width` really runs. It waits for the queue.
int measure_subgroup_width(sycl::queue& queue, int width);

}  // namespace wayra::sycl_backend
