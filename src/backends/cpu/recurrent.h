#pragma once

#include <memory>

#include "backends/cpu/job.h"
#include "device/program.h"

namespace wayra::cpu {

std::unique_ptr<Job> make_delta_net(const step::DeltaNet& step, Workers& workers);

// Returns null unless the step is ShortConvolution or DeltaRule, on dense rows and states.
std::unique_ptr<Job> make_recurrent_op(const step::Plain& step, Workers& workers);

}  // namespace wayra::cpu
