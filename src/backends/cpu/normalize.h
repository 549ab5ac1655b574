#pragma once

#include <memory>

#include "backends/cpu/job.h"
#include "device/program.h"

namespace wayra::cpu {

std::unique_ptr<Job> make_normalize(const step::Normalize& step, Workers& workers);

}  // namespace wayra::cpu
