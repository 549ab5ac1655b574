#pragma once

#include <cstdint>
#include <span>

#include "base/portable.h"

// The vector kernels of recurrent layers.
namespace wayra::cpu {

// y = the sum of rows[i] * taps[i * channels ...], each channel on its own; through silu if `activated`.
void convolve(std::span<const float* const> rows, const float* taps, int64_t channels, bool activated, float* y);

// Tokens that pass over a part of a state while it is in the first-level cache.
inline constexpr int64_t kDeltaTokens = 32;

// One head's share of a token of op::DeltaRule.
struct DeltaToken {
  const float *q, *k, *v;
  float log_decay, beta;
  float* output;
};

// One head's state on its way through a sequence.
struct DeltaState {
  // Its columns do not depend on each other, so in working memory it lies in slabs of them: [slab][key][kSlab].
  static constexpr int64_t kSlab = 32;  // a multiple of two vectors

  int64_t key_size, value_size;
  float epsilon;
  float* memory;
  const float* dense;  // where the state is; null if it is in `memory`

  int64_t state_floats() const { return key_size * round_up(value_size, kSlab); }
  int64_t floats() const { return state_floats() + 2 * kDeltaTokens * key_size; }  // with the normed q and k
};

// Takes 1 to kDeltaTokens tokens, and leaves the state densely in `save`, or in `memory` if that is null. Meanwhile it
// fetches the state at `next`, if any. The bits do not depend on how a sequence is cut.
void advance_state(DeltaState& state, std::span<const DeltaToken> tokens, float* save, const float* next);

}  // namespace wayra::cpu
