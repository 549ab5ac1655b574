#pragma once

#include <memory>

#include "backends/cuda/lowering.h"
#include "device/device.h"

namespace wayra::cuda {

std::unique_ptr<Executable> make_executable(const Gpu& gpu, LoweredProgram program);

}  // namespace wayra::cuda
