#pragma once

#include <memory>

#include "backends/cpu/job.h"
#include "device/program.h"

namespace wayra::cpu {

// Ops on weights and sampling have kernels of their own. The rest are cold, and run as the reference back end's.
std::unique_ptr<Job> make_plain(const step::Plain& step, Workers& workers);

}  // namespace wayra::cpu
