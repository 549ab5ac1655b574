#pragma once

#include <cstddef>

#include "device/device.h"
#include "device/program.h"
#include "wayra/graph.h"

namespace wayra {

// A graph as the steps that one device will run, with its temporaries packed into one scratch buffer.
class Plan {
 public:
  // Drops unused ops and fuses the rest as far as the device allows. Throws an Error that names a step it cannot run.
  Plan(const Graph& graph, const Device& device, Phase phase);

  size_t scratch_bytes() const { return scratch_bytes_; }

  // Programs that run one after another may share a scratch buffer.
  Program bind(Buffer& scratch) const;

 private:
  Program program_;
  size_t scratch_bytes_ = 0;
};

}  // namespace wayra
