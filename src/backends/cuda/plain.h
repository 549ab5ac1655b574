#pragma once

#include <cstddef>

#include "backends/cuda/launch.h"
#include "device/program.h"

namespace wayra::cuda {

// `counters` has a zero for each row.
size_t sample_workspace_bytes(const step::Plain& step);
Launch sample(const Gpu& gpu, const step::Plain& step, std::byte* workspace, int* counters);

// Copies bytes with a kernel, which spares the stream a change of engine.
Launch copy_bytes(const Gpu& gpu, std::byte* to, const std::byte* from, size_t bytes);

// Reads `bytes`, a multiple of 16 that must all be zero, as fast as memory allows.
Launch read_zeros(const Gpu& gpu, std::byte* address, size_t bytes);

// What the kernels that the current GPU runs were compiled with. Old code on a new GPU lacks the new instructions.
struct CompiledFeatures {
  bool sm80 = false;
  bool sm90 = false;
  bool wgmma = false;
};

CompiledFeatures compiled_features();

}  // namespace wayra::cuda
