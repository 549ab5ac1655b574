#pragma once

#include <memory>

#include "backends/cpu/job.h"
#include "device/program.h"

namespace wayra::cpu {

std::unique_ptr<Job> make_linear(const step::Linear& step, Phase phase, Workers& workers);

// MatMul, ExpertMatMul or GetRows, with any strides. Returns null unless the step is one of these on a weight.
std::unique_ptr<Job> make_weight_op(const step::Plain& step, Phase phase, Workers& workers);

}  // namespace wayra::cpu
