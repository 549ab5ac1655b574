#pragma once

#include <memory>

#include "backends/cpu/job.h"
#include "device/program.h"

namespace wayra::cpu {

std::unique_ptr<Job> make_experts(const step::Experts& step, Phase phase, Workers& workers);

}  // namespace wayra::cpu
