#pragma once

#include "backends/cuda/attention.h"
#include "backends/cuda/linear.h"
#include "device/program.h"

namespace wayra::cuda {

// Whether the kernels can carry out a step. Its temporaries need no place yet.
bool is_supported(const Step& step);

// A MatMul or GetRows of one tiled matrix, and not of a stack.
bool takes_tiled_matrix(const step::Plain& plain);

LinearArguments resolve(const step::Linear& linear);
AttentionArguments resolve(const step::SelfAttention& attention);

}  // namespace wayra::cuda
