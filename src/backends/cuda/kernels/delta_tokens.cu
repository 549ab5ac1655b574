// The delta rule a token at a time. A block holds one head's state in registers: a warp has some of the keys, and a
// lane four values of each.

#include "backends/cuda/kernels/delta_net.cuh"

namespace wayra::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kWarpKeys = kMaxDeltaSize / kWarps;

using Four = Floats<4>;

struct DeltaByTokens : DeltaNet {
  // Few enough registers to run beside any Matvec.
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kMaxThreads = 320;
  static constexpr int kBlocksPerMultiprocessor = 2;

  struct State {
    Four of_keys[kWarpKeys];
    int first_token, end_token;
  };

  struct Shared {
    alignas(16) float sides[2][kMaxDeltaSize];  // the query and the key
    alignas(16) float values[kMaxDeltaSize], gains[kMaxDeltaSize];
    Four products[kWarps][2][kWarp];  // of the state and each side
    float fade, strength;
  };

  static WAYRA_DEVICE int sequence() { return blockIdx.x; }
  static WAYRA_DEVICE int head() { return blockIdx.y; }
  static WAYRA_DEVICE int first_key() { return threadIdx.x / kWarp * kWarpKeys; }
  static WAYRA_DEVICE int first_value() { return 4 * lane_index(); }

  // Calls visit(index among this warp's keys, place) for those that the state has.
  template <class Visit>
  WAYRA_DEVICE void for_each_key(int slot, Visit visit) const {
    float* first = state_element(slot, head(), first_key(), first_value());
    const int keys = first != nullptr ? key_size - first_key() : 0;
#pragma unroll
    for (int i = 0; i < kWarpKeys; ++i) {
      if (i < keys) visit(i, first + i * value_size);
    }
  }

  WAYRA_DEVICE State prepare(const Overlap& /*overlap*/) const {
    State state{{}, recurrence.row_starts[sequence()], recurrence.row_starts[sequence() + 1]};
    for_each_key(recurrence.loads[sequence()],
                 [&](int i, const float* place) { state.of_keys[i] = Four::load(place); });
    prefetch_line(decay_bias + head()), prefetch_line(decay_rate + head());
    prefetch_line(norm.weight + min(first_value(), value_size - 1));
    return state;
  }

  WAYRA_DEVICE void receive(const State& /*state*/, const Relay& /*relay*/) const {}

  // Half of the threads bring the query and the values, and half the key and the gains.
  WAYRA_DEVICE void gather(Shared& shared, int token, const Relay& relay) const {
    const int side = threadIdx.x / kMaxDeltaSize;
    const int index = threadIdx.x % kMaxDeltaSize;
    const float* places[] = {query_or_key_place(side, token, key_head_of(head()), index),
                             side == 0 ? value_place(token, head(), index) : nullptr};
    float seen[2];
    const auto look_at_both = [&] {
      for (int i = 0; i < 2; ++i) seen[i] = places[i] != nullptr ? look(places[i] + relay.input_shifts[0]) : 0;
    };
    look_at_both();
    if (side == 1) shared.gains[index] = output_gain(token, head(), index);
    if (threadIdx.x == 0) shared.fade = expf(log_decay(token, head()));
    if (threadIdx.x == kWarp) shared.strength = strength(token, head());
    while (relay.receives && (is_missing(seen[0]) || is_missing(seen[1]))) look_at_both();
    shared.sides[side][index] = seen[0];
    if (side == 0) shared.values[index] = seen[1];
  }

  static WAYRA_DEVICE void add(Four& sum, const Four& x, float factor = 1) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sum.at[i] += x.at[i] * factor;
  }

  static WAYRA_DEVICE float dot(const Four& a, const Four& b) {
    return lanes_sum(a.at[0] * b.at[0] + a.at[1] * b.at[1] + a.at[2] * b.at[2] + a.at[3] * b.at[3]);
  }

  // Every warp gets the products of the whole state with the query and with the key.
  static WAYRA_DEVICE void multiply(Shared& shared, const State& state, Four (&products)[2]) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      Four own{};
#pragma unroll
      for (int i = 0; i < kWarpKeys; ++i) add(own, state.of_keys[i], shared.sides[side][first_key() + i]);
      shared.products[threadIdx.x / kWarp][side][lane_index()] = own;
    }
    __syncthreads();
#pragma unroll 2
    for (const auto& of_warp : shared.products) {
      for (int side = 0; side < 2; ++side) add(products[side], of_warp[side][lane_index()]);
    }
  }

  WAYRA_DEVICE void write_output(const Shared& shared, int token, Four result, const Relay& relay) const {
    const float factor = norm_factor(dot(result, result));
#pragma unroll
    for (int i = 0; i < 4; ++i) result.at[i] *= factor * shared.gains[first_value() + i];
    wait_for_kernel_before();
    if (first_value() < value_size) deliver(&output_at(token, head(), first_value()), result, relay);
  }

  WAYRA_DEVICE void run(State state, const Relay& relay) const {
    __shared__ Shared shared;
#pragma unroll 1
    for (int token = state.first_token; token < state.end_token; ++token) {
      const int slot = recurrence.saves[token];
      gather(shared, token, relay);
      __syncthreads();
      const Four query = Four::load(&shared.sides[0][first_value()]);
      const Four key = Four::load(&shared.sides[1][first_value()]);
      const float key_factor = rsqrtf(dot(key, key) + op.epsilon);
      const float query_factor = rsqrtf((dot(query, query) + op.epsilon) * key_size);
      const float query_key = dot(query, key);
      Four products[2] = {};
      multiply(shared, state, products);

      const float fade = shared.fade;
      Four change, result;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float surprise = shared.values[first_value() + i] - fade * key_factor * products[1].at[i];
        change.at[i] = key_factor * shared.strength * surprise;
        result.at[i] = (fade * products[0].at[i] + query_key * change.at[i]) * query_factor;
      }
      if (threadIdx.x < kWarp) write_output(shared, token, result, relay);
#pragma unroll
      for (int i = 0; i < kWarpKeys; ++i) {
        for (float& value : state.of_keys[i].at) value *= fade;
        add(state.of_keys[i], change, shared.sides[1][first_key() + i]);
      }
      wait_for_kernel_before();
      for_each_key(slot, [&](int i, float* place) { state.of_keys[i].store(place); });
      __syncthreads();
    }
  }
};

}  // namespace

Launch delta_net_by_tokens(const Gpu& gpu, const DeltaNetArguments& net) {
  // Where each block can have a multiprocessor of its own, unused shared memory keeps a second block off it.
  const int padding = net.sequences * net.heads <= gpu.multiprocessors ? gpu.block_shared_bytes / 3 : 0;
  Launch launch =
      make_launch(gpu, DeltaByTokens{{{}, net}}, dim3(net.sequences, net.heads), DeltaByTokens::kThreads, padding);
  const int width = net.heads * net.value_size;
  launch.traffic.can_wait_late = true;
  launch.traffic.inputs = {{net.convolved, size_t{1} * net.tokens * net.channels()}, net.gate.span(net.tokens, width)};
  launch.traffic.outputs = {{net.output, size_t{1} * net.tokens * width}};
  launch.traffic.state = {net.states, net.state_floats};
  return launch;
}

}  // namespace wayra::cuda
