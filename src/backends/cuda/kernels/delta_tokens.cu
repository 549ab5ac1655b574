// The delta rule a token at a time. A block holds one head's state in registers: a thread has one value's column, over
// a quarter of the keys.

#include "backends/cuda/kernels/block_reduce.cuh"
#include "backends/cuda/kernels/delta_net.cuh"

namespace wayra::cuda {
namespace {

constexpr int kParts = 4;
constexpr int kPartKeys = kMaxDeltaSize / kParts;

struct DeltaByTokens : DeltaNet {
  static constexpr int kMaxThreads = kParts * kMaxDeltaSize;

  struct State {
    float at[kPartKeys];
  };

  // Products among the state, the query and the key, before any decay or norm.
  struct Products {
    float state_query, state_key, query_query, key_key, query_key;
  };

  struct Shared {
    alignas(16) float sides[2][kMaxDeltaSize];
    Products products[kParts][kMaxDeltaSize];
  };

  static WAYRA_DEVICE int sequence() { return blockIdx.x; }
  static WAYRA_DEVICE int head() { return blockIdx.y; }
  static WAYRA_DEVICE int column() { return threadIdx.x % kMaxDeltaSize; }
  static WAYRA_DEVICE int part() { return threadIdx.x / kMaxDeltaSize; }

  WAYRA_DEVICE State prepare() const {
    const int slot = recurrence.loads[sequence()];
    State state;
#pragma unroll
    for (int i = 0; i < kPartKeys; ++i)
      state.at[i] = value_or(state_element(slot, head(), part() * kPartKeys + i, column()), 0);
    return state;
  }

  static WAYRA_DEVICE Products multiply(Shared& shared, const State& state) {
    Products own{};
#pragma unroll
    for (int i = 0; i < kPartKeys; ++i) {
      const float q = shared.sides[0][part() * kPartKeys + i];
      const float k = shared.sides[1][part() * kPartKeys + i];
      own.state_query += state.at[i] * q, own.state_key += state.at[i] * k;
      own.query_query += q * q, own.key_key += k * k, own.query_key += q * k;
    }
    shared.products[part()][column()] = own;
    __syncthreads();
    Products all{};
    for (const auto& of_part : shared.products) {
      const Products p = of_part[column()];
      all.state_query += p.state_query, all.state_key += p.state_key;
      all.query_query += p.query_query, all.key_key += p.key_key, all.query_key += p.query_key;
    }
    return all;
  }

  WAYRA_DEVICE void run(State state) const {
    __shared__ Shared shared;
    for (int token = recurrence.row_starts[sequence()]; token < recurrence.row_starts[sequence() + 1]; ++token) {
      const float value = value_at(token, head(), column());
      const float fade = expf(log_decay(token, head()));
      const float own_strength = strength(token, head());
      const float gain = output_gain(token, head(), column());
      const int slot = recurrence.saves[token];
      if (part() < 2) shared.sides[part()][column()] = query_or_key(part(), token, key_head_of(head()), column());
      __syncthreads();
      const Products products = multiply(shared, state);
      const float key_factor = rsqrtf(products.key_key + op.epsilon);
      const float change = key_factor * own_strength * (value - fade * key_factor * products.state_key);
      const float result = (fade * products.state_query + products.query_key * change) *
                           rsqrtf((products.query_query + op.epsilon) * key_size);
#pragma unroll
      for (int i = 0; i < kPartKeys; ++i) {
        state.at[i] = fade * state.at[i] + shared.sides[1][part() * kPartKeys + i] * change;
      }
      const float squares = block_sum(part() == 0 ? result * result : 0);
      if (part() == 0 && column() < value_size)
        output_at(token, head(), column()) = result * norm_factor(squares) * gain;
#pragma unroll
      for (int i = 0; i < kPartKeys; ++i) {
        if (float* place = state_element(slot, head(), part() * kPartKeys + i, column())) *place = state.at[i];
      }
    }
  }
};

}  // namespace

Launch delta_net_by_tokens(const Gpu& gpu, const DeltaNetArguments& net) {
  return make_launch(gpu, DeltaByTokens{{{}, net}}, dim3(net.sequences, net.heads));
}

}  // namespace wayra::cuda
