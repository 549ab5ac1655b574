#pragma once

// The kernels that carry out step::DeltaNet .

#include <cstddef>
#include <cstdint>

#include "backends/cuda/linear.h"

namespace wayra::cuda {

inline constexpr int kMaxDeltaSize = 128;  // of a key and of a value

inline constexpr int kMaxTaps = 4;
inline constexpr int kDeltaChunkTokens = 16;

struct DeltaNetArguments {
  struct Rows {
    const float* values = nullptr;
    int64_t token_stride = 0;

    std::span<const float> span(int tokens, int width) const {
      return {values, static_cast<size_t>((tokens - 1) * token_stride + width)};
    }
  };

  op::DeltaRule op{};
  int key_size = 0, value_size = 0, key_heads = 0, heads = 0, tokens = 0, sequences = 0;
  int tap_count = 0;
  const float* taps = nullptr;
  float* convolution_states = nullptr;
  float* convolved = nullptr;  // [token][channel], after its SiLU
  Rows mixed, decay, beta, gate;
  const float* decay_bias = nullptr;
  const float* decay_rate = nullptr;
  RowNorm norm;
  Recurrence<const int32_t*> recurrence{};
  float* states = nullptr;
  size_t state_floats = 0;  // of all slots
  float* output = nullptr;

  WAYRA_PORTABLE int channels() const { return 2 * key_heads * key_size + heads * value_size; }

  // A sequence's chunks are numbered from row_starts[s] / kDeltaChunkTokens + s, which leaves room for its last.
  int chunks() const { return tokens / kDeltaChunkTokens + sequences; }
};

// Comes before either of the forms below.
Launch delta_convolution(const Gpu& gpu, const DeltaNetArguments& net, Phase phase);

// One kernel that takes a sequence's tokens one after another.
Launch delta_net_by_tokens(const Gpu& gpu, const DeltaNetArguments& net);

// Three that take 16 at a time on the tensor cores. Only a sequence's last token may save its state.
size_t delta_chunks_bytes(const DeltaNetArguments& net);
std::vector<Launch> delta_net_by_chunks(const Gpu& gpu, const DeltaNetArguments& net, std::byte* workspace);

}  // namespace wayra::cuda
