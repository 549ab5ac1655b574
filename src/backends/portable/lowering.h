#pragma once

#include <cstddef>
#include <vector>

#include "backends/portable/launch.h"
#include "device/program.h"

namespace wayra::portable {

struct LoweredProgram {
  std::vector<Launch> launches;
  std::vector<size_t> steps;  // of each launch
  size_t workspace_bytes = 0;
};

// It does not depend on Limits::max_threads, which may be lowered afterwards.
bool is_supported(const Step& step, const Limits& limits);

// The launches are of use only if `workspace` has the bytes that the result asks for.
LoweredProgram lower(const Program& program, const Limits& limits, bool deterministic, Address workspace);

}  // namespace wayra::portable
