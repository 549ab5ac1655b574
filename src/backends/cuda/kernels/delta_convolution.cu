// A delta net's short convolution and its SiLU. A thread takes one channel.

#include "backends/cuda/kernels/delta_net.cuh"

namespace wayra::cuda {
namespace {

constexpr int kKept = kMaxTaps - 1;

struct Convolution : DeltaNet {
  // Fewer taps are the last of kMaxTaps.
  struct Filter {
    float taps[kMaxTaps];
    float before[kKept];  // the rows before the next token

    // Moves on by one token.
    WAYRA_DEVICE float take(float row) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kMaxTaps; ++i) sum += taps[i] * (i < kKept ? before[i] : row);
#pragma unroll
      for (int i = 0; i < kKept; ++i) before[i] = i + 1 < kKept ? before[i + 1] : row;
      return silu(sum);
    }
  };

  static WAYRA_DEVICE int channel() { return blockIdx.y * kMaxThreads + threadIdx.x; }

  WAYRA_DEVICE float* kept_row(int slot, int index) const {
    const int row = index - (kMaxTaps - tap_count);
    if (slot < 0 || row < 0 || channel() >= channels()) return nullptr;
    return convolution_states + (static_cast<int64_t>(slot) * (tap_count - 1) + row) * channels() + channel();
  }

  WAYRA_DEVICE Filter load(int slot) const {
    Filter filter;
#pragma unroll
    for (int i = 0; i < kMaxTaps; ++i) {
      const int tap = i - (kMaxTaps - tap_count);
      filter.taps[i] = tap >= 0 && channel() < channels() ? taps[channel() * tap_count + tap] : 0;
      if (i < kKept) filter.before[i] = value_or(kept_row(slot, i), 0);
    }
    return filter;
  }

  WAYRA_DEVICE void save(int slot, const Filter& filter) const {
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      if (float* place = kept_row(slot, i)) *place = filter.before[i];
    }
  }
};

// A block takes a whole sequence, any token of which may save its state.
struct ConvolveTokens : Convolution {
  struct Prepared {
    Filter filter;
    int first_token, end_token;
  };

  WAYRA_DEVICE Prepared prepare(const Overlap& /*overlap*/) const {
    return {load(recurrence.loads[blockIdx.x]), recurrence.row_starts[blockIdx.x],
            recurrence.row_starts[blockIdx.x + 1]};
  }

  WAYRA_DEVICE void receive(const Prepared& /*prepared*/, const Relay& /*relay*/) const {}

  WAYRA_DEVICE void run(Prepared own, const Relay& relay) const {
#pragma unroll 1
    for (int token = own.first_token; channel() < channels() && token < own.end_token; ++token) {
      const int slot = recurrence.saves[token];
      float row = 0;
      do {
        row = element(mixed, token, channel() + relay.input_shifts[0]);
      } while (relay.receives && is_missing(row));
      const float result = own.filter.take(row);
      wait_for_kernel_before();
      deliver(&convolved_at(token, channel()), Floats<1>{result}, relay);
      save(slot, own.filter);
    }
  }
};

// A block takes a chunk. Only a sequence's first chunk reads its state, so that chunk also saves the last one, which
// may take the same slot.
struct ConvolveChunks : Convolution {
  struct Prepared {
    Chunk chunk;
    Filter filter;
  };

  WAYRA_DEVICE Prepared prepare() const {
    const Chunk chunk = find_chunk(blockIdx.x);
    return {chunk, load(first_chunk(chunk.sequence) == blockIdx.x ? recurrence.loads[chunk.sequence] : -1)};
  }

  WAYRA_DEVICE float row_at(int token) const { return mixed.values[token * mixed.token_stride + channel()]; }

  WAYRA_DEVICE void skip_to(Filter& filter, int token) const {
#pragma unroll
    for (int i = 0; i < kKept; ++i) filter.before[i] = row_at(token - kKept + i);
  }

  WAYRA_DEVICE void run(Prepared own) const {
    const auto [sequence, first_token, left] = own.chunk;
    if (left <= 0 || channel() >= channels()) return;
    const bool is_first = first_token == recurrence.row_starts[sequence];
    if (!is_first) skip_to(own.filter, first_token);
    float rows[kDeltaChunkTokens];
#pragma unroll
    for (int i = 0; i < kDeltaChunkTokens; ++i) rows[i] = i < left ? row_at(first_token + i) : 0;
#pragma unroll
    for (int i = 0; i < kDeltaChunkTokens; ++i) {
      if (i < left) convolved_at(first_token + i, channel()) = own.filter.take(rows[i]);
    }
    if (!is_first) return;
    if (left > kDeltaChunkTokens) skip_to(own.filter, first_token + left);
    save(recurrence.saves[first_token + left - 1], own.filter);
  }
};

}  // namespace

Launch delta_convolution(const Gpu& gpu, const DeltaNetArguments& net, Phase phase) {
  const int blocks = ceil_div(net.channels(), Convolution::kMaxThreads);
  if (phase == Phase::prefill) return make_launch(gpu, ConvolveChunks{{{{}, net}}}, dim3(net.chunks(), blocks));
  Launch launch = make_launch(gpu, ConvolveTokens{{{{}, net}}}, dim3(net.sequences, blocks));
  launch.traffic.can_wait_late = true;
  launch.traffic.inputs = {net.mixed.span(net.tokens, net.channels())};
  launch.traffic.outputs = {{net.convolved, size_t{1} * net.tokens * net.channels()}};
  return launch;
}

}  // namespace wayra::cuda
