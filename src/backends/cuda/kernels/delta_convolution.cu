// A delta net's short convolution and its SiLU. A thread takes one channel of a chunk. Only a sequence's first chunk
// reads its state, so that chunk also saves the new ones, which may take the same slot.

#include "backends/cuda/kernels/delta_net.cuh"

namespace wayra::cuda {
namespace {

constexpr int kKept = kMaxTaps - 1;

// Fewer taps are the last of kMaxTaps.
struct DeltaConvolution : DeltaNet {
  bool saves_only_last;

  struct Prepared {
    Chunk chunk;
    float taps[kMaxTaps];
    float before[kKept];  // the rows before the sequence, for its first chunk
  };

  static WAYRA_DEVICE int channel() { return blockIdx.y * kMaxThreads + threadIdx.x; }

  WAYRA_DEVICE float* kept_row(int slot, int index) const {
    const int row = index - (kMaxTaps - tap_count);
    if (slot < 0 || row < 0 || channel() >= channels()) return nullptr;
    return convolution_states + (static_cast<int64_t>(slot) * (tap_count - 1) + row) * channels() + channel();
  }

  WAYRA_DEVICE Prepared prepare() const {
    Prepared prepared{find_chunk(blockIdx.x)};
    const int sequence = prepared.chunk.sequence;
    const int slot = first_chunk(sequence) == blockIdx.x ? recurrence.loads[sequence] : -1;
#pragma unroll
    for (int i = 0; i < kMaxTaps; ++i) {
      const int tap = i - (kMaxTaps - tap_count);
      prepared.taps[i] = tap >= 0 && channel() < channels() ? taps[channel() * tap_count + tap] : 0;
      if (i < kKept) prepared.before[i] = value_or(kept_row(slot, i), 0);
    }
    return prepared;
  }

  WAYRA_DEVICE void run(const Prepared& prepared) const {
    const auto [sequence, first_token, left] = prepared.chunk;
    if (left <= 0 || channel() >= channels()) return;
    const int start = recurrence.row_starts[sequence];
    const auto row_at = [&, start](int token) {
      if (token >= start) return element(mixed, token, channel());
      return token + 1 == start ? prepared.before[2] : token + 2 == start ? prepared.before[1] : prepared.before[0];
    };
    float rows[kKept + kDeltaChunkTokens];
#pragma unroll
    for (int i = 0; i < kKept + kDeltaChunkTokens; ++i)
      rows[i] = i - kKept < left ? row_at(first_token + i - kKept) : 0;
#pragma unroll
    for (int i = 0; i < kDeltaChunkTokens; ++i) {
      if (i >= left) break;
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap < kMaxTaps; ++tap) sum += prepared.taps[tap] * rows[i + tap];
      convolved_at(first_token + i, channel()) = silu(sum);
    }
    if (first_token != start) return;
    for (int token = saves_only_last ? start + left - 1 : start; token < start + left; ++token) {
      const int slot = recurrence.saves[token];
#pragma unroll
      for (int i = 0; i < kKept; ++i) {
        if (float* place = kept_row(slot, i)) *place = row_at(token + 1 - kKept + i);
      }
    }
  }
};

}  // namespace

Launch delta_convolution(const Gpu& gpu, const DeltaNetArguments& net, Phase phase) {
  return make_launch(gpu, DeltaConvolution{{{}, net}, phase == Phase::prefill},
                     dim3(net.chunks(), ceil_div(net.channels(), DeltaConvolution::kMaxThreads)));
}

}  // namespace wayra::cuda
