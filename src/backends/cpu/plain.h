#pragma once

#include <memory>

#include "backends/cpu/job.h"
#include "device/program.h"

namespace wayra::cpu {

// Any op on no weight. Sample, attention and the recurrent ops run as the reference back end's if their layout is odd.
std::unique_ptr<Job> make_plain(const step::Plain& step, Workers& workers);

}  // namespace wayra::cpu
