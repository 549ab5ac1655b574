#pragma once

#include "ops/benchmarks.h"

namespace wayra::harness {

struct Timing {
  double seconds;  // of one run
  double bytes;    // read plus written

  double rate() const { return bytes / seconds; }
};

// The best of a few rounds of queued runs. Throws Declined.
Timing measure(Device& device, const Benchmark& benchmark);

// memcpy, shared among this many threads; 0 picks the default.
Timing measure_memcpy(size_t bytes, int threads);

}  // namespace wayra::harness
