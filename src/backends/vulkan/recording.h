#pragma once

#include "backends/portable/driver.h"
#include "backends/vulkan/pipelines.h"
#include "backends/vulkan/queue.h"

namespace wayra::vulkan {

// Records the launches in command buffers, once.
std::unique_ptr<portable::Recording> make_recording(const Gpu& gpu, Queue& queue, Pipelines& pipelines,
                                                    std::vector<portable::Launch> launches);

}  // namespace wayra::vulkan
