#pragma once

#include <cstdint>

#include "backends/cpu/flash.h"
#include "device/program.h"

namespace wayra::cpu {

// One head of a cache whose rows are dense.
CacheRows cache_rows(const Operand& cache, int64_t head);

// Writes a dense row as op::CacheAppend does. Throws if the slot is outside the cache.
void append_row(const Operand& cache, int64_t slot, int64_t head, const float* x);

}  // namespace wayra::cpu
