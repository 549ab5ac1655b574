#pragma once

#include <utility>

#include "backends/cuda/attention.h"
#include "backends/cuda/delta_net.h"
#include "backends/cuda/experts.h"
#include "backends/cuda/linear.h"
#include "backends/cuda/row_chain.h"
#include "device/program.h"

namespace wayra::cuda {

// Whether the kernels can carry out a step. Its temporaries need no place yet.
bool is_supported(const Gpu& gpu, const Step& step);

// A MatMul or GetRows of one tiled matrix, and not of a stack.
bool takes_tiled_matrix(const step::Plain& plain);

// A MatMul or ExpertMatMul that the kernels for experts can do.
bool takes_tiled_stack(const step::Plain& plain);

bool is_tuned_attention(const step::Plain& plain);

LinearArguments resolve(const step::Linear& linear);

// For lower_expert_layer. With a router, the slots do not yet have it.
std::pair<LinearArguments, ExpertProduct> resolve(const step::Experts& experts);

AttentionArguments resolve(const step::SelfAttention& attention);
AttentionArguments resolve_attention(const step::Plain& plain);
Router resolve(const step::Experts::Router& router, const float* logits);
RowChainArguments resolve(const step::RowChain& chain);
DeltaNetArguments resolve(const step::DeltaNet& net);

}  // namespace wayra::cuda
