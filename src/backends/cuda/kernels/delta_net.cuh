#pragma once

// A delta net's inputs and outputs, as both of its forms see them.

#include "backends/cuda/delta_net.h"
#include "backends/cuda/kernels/entry.cuh"

namespace wayra::cuda {

struct DeltaNet : KernelDefaults, DeltaNetArguments {
  static WAYRA_DEVICE float element(const Rows& rows, int token, int64_t index) {
    return look(rows.values + token * rows.token_stride + index);
  }

  static WAYRA_DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }
  static WAYRA_DEVICE float silu(float x) { return x * sigmoid(x); }

  struct Chunk {
    int sequence, first_token;
    int left;  // tokens of the sequence from there on; none if the chunk is not in use
  };

  WAYRA_DEVICE int first_chunk(int sequence) const {
    return recurrence.row_starts[sequence] / kDeltaChunkTokens + sequence;
  }

  WAYRA_DEVICE Chunk find_chunk(int index) const {
    const int sequence = last_that_holds(sequences, [&](int own) { return first_chunk(own) <= index; });
    const int first_token = recurrence.row_starts[sequence] + (index - first_chunk(sequence)) * kDeltaChunkTokens;
    return {sequence, first_token, recurrence.row_starts[sequence + 1] - first_token};
  }

  WAYRA_DEVICE float& convolved_at(int token, int channel) const {
    return convolved[static_cast<int64_t>(token) * channels() + channel];
  }

  WAYRA_DEVICE int key_head_of(int head) const { return op.tiled ? head % key_heads : head / (heads / key_heads); }

  // Side 0 is the query, and side 1 the key. Both are null past their size.
  WAYRA_DEVICE const float* query_or_key_place(int side, int token, int key_head, int index) const {
    return index < key_size ? &convolved_at(token, (side * key_heads + key_head) * key_size + index) : nullptr;
  }

  WAYRA_DEVICE const float* value_place(int token, int head, int index) const {
    return index < value_size ? &convolved_at(token, 2 * key_heads * key_size + head * value_size + index) : nullptr;
  }

  WAYRA_DEVICE float query_or_key(int side, int token, int key_head, int index) const {
    return value_or(query_or_key_place(side, token, key_head, index), 0);
  }

  WAYRA_DEVICE float value_at(int token, int head, int index) const {
    return value_or(value_place(token, head, index), 0);
  }

  WAYRA_DEVICE float log_decay(int token, int head) const {
    const float x = element(decay, token, head) + decay_bias[head];
    return decay_rate[head] * (fmaxf(x, 0) + log1pf(expf(-fabsf(x))));
  }

  WAYRA_DEVICE float strength(int token, int head) const { return sigmoid(element(beta, token, head)); }

  // Null outside the state, and for no slot.
  WAYRA_DEVICE float* state_element(int slot, int head, int key, int value) const {
    const bool present = slot >= 0 && key < key_size && value < value_size;
    return present ? states + ((static_cast<int64_t>(slot) * heads + head) * key_size + key) * value_size + value
                   : nullptr;
  }

  WAYRA_DEVICE float& output_at(int token, int head, int index) const {
    return output[(static_cast<int64_t>(token) * heads + head) * value_size + index];
  }

  // What the normed result is multiplied by.
  WAYRA_DEVICE float output_gain(int token, int head, int index) const {
    return index < value_size ? norm.weight[index] * silu(element(gate, token, head * value_size + index)) : 0;
  }

  WAYRA_DEVICE float norm_factor(float squares) const { return rsqrtf(squares / value_size + norm.epsilon); }
};

}  // namespace wayra::cuda
