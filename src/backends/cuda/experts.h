#pragma once

// Products with stacks of experts. A few slots take the matrix-vector kernel, each with its own expert. More are sorted
// by expert into tiles for the matrix-matrix kernel, which then reads an expert once for a whole tile.

#include <optional>

#include "backends/cuda/emitter.h"

namespace wayra::cuda {

// What finish_rows has still to do.
struct Unfinished {
  LinearArguments linear;
  Partials partials;
};

// In both, `tokens` counts the rows of the input. Each matrix is the first of a stack whose experts are whole tiles.
struct ExpertProduct {
  LinearArguments linear;
  ExpertSlots slots;
};

// Whether the rows of its input and output may lie apart.
bool takes_strides(const Emitter& emitter, const ExpertProduct& product);

std::optional<Unfinished> lower_expert_product(Emitter& emitter, const ExpertProduct& product);

// A router's product, where its tokens are too many for one matrix-vector kernel, but few enough for one each.
bool lower_small_router(Emitter& emitter, const LinearArguments& scores);

// `gated` has no output yet, and `down` no input. The slots are down's.
// With `is_routed`, the router will have ended before this starts.
std::optional<Unfinished> lower_expert_layer(Emitter& emitter, LinearArguments gated, ExpertProduct down,
                                             bool is_routed);

}  // namespace wayra::cuda
