#pragma once

#include <array>
#include <memory>
#include <vector>

#include "backends/cuda/launch.h"
#include "device/program.h"

namespace wayra::cuda {

// Memory that kernels hand to each other within a program. Programs share it. A part that proves too small is
// replaced, and lives on for as long as a program still uses it.
struct Workspace {
  enum Part : uint8_t {
    packed_even,  // a step reads one of these two while it writes the other
    packed_odd,
    partials,
    zeros,    // counters and mailboxes, which kernels leave as they found them
    general,  // the temporaries of one step on the portable kernels
    logits,   // of a router
    routing,
    hidden,  // between the kernels of experts or of a delta net
    relays,
    kParts,
  };

  std::array<std::shared_ptr<DeviceMemory>, kParts> parts;
};

struct LoweredProgram {
  Phase phase = Phase::prefill;
  std::vector<std::vector<Launch>> steps;
  std::vector<std::shared_ptr<DeviceMemory>> memory;
};

// Chooses the kernels for each step, and the form in which each hands its result to the next.
LoweredProgram lower(const Gpu& gpu, const Program& program, Workspace& workspace);

}  // namespace wayra::cuda
