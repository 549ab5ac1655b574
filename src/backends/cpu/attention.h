#pragma once

#include <memory>

#include "backends/cpu/job.h"
#include "device/program.h"

namespace wayra::cpu {

bool supports_attention(const step::SelfAttention& step);
std::unique_ptr<Job> make_attention(const step::SelfAttention& step, Phase phase, Workers& workers);

}  // namespace wayra::cpu
