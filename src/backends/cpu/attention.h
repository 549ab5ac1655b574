#pragma once

#include <memory>

#include "backends/cpu/job.h"
#include "device/program.h"

namespace wayra::cpu {

std::unique_ptr<Job> make_attention(const step::SelfAttention& step, Phase phase, Workers& workers);

// Returns null unless the step is Attention or CacheAppend, on dense rows.
std::unique_ptr<Job> make_cache_op(const step::Plain& step, Phase phase, Workers& workers);

}  // namespace wayra::cpu
