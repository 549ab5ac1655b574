#pragma once

#include <memory>

#include "backends/cpu/job.h"
#include "device/program.h"

namespace wayra::cpu {

// Beyond what step::Linear promises, the input and outputs may have any strides.
std::unique_ptr<Job> make_linear(const step::Linear& step, Workers& workers);

}  // namespace wayra::cpu
