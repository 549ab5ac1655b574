#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops/case.h"

namespace wayra::harness {

// A graph to time.
struct Benchmark {
  std::string op, name;
  std::function<Tensor(Case&)> build;
  Phase phase = Phase::prefill;
  double operations = 0;  // of floating-point arithmetic, where that is the limit
  double bytes = 0;       // if not those of every tensor that the graph reads or writes
};

// Their tensors are larger than any cache, unless `shrink`, a power of two up to 256, divides them.
std::vector<Benchmark> all_benchmarks(int64_t shrink);

// A dense copy, as large as the other rows.
Benchmark plain_copy(int64_t shrink);

}  // namespace wayra::harness
