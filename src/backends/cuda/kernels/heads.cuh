#pragma once

// What the attention kernels share: heads on their way in, and the rules for scores.

#include "backends/cuda/attention.h"
#include "backends/cuda/kernels/cache_tiles.cuh"
#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/relay.cuh"
#include "backends/cuda/kernels/rope.cuh"

namespace wayra::cuda {

// Scores are kept as exponents of 2.
inline constexpr float kLog2E = 1.44269504F;

// The turn of each pair at one position.
WAYRA_DEVICE void fill_turns(const AttentionArguments& attention, int position, float2* turns) {
#pragma unroll 1
  for (int pair = threadIdx.x; pair < attention.pairs; pair += blockDim.x) {
    turns[pair] = rope_turn(attention.rope, position, attention.frequencies[pair]);
  }
}

WAYRA_DEVICE float cap_score(float score, float soft_cap) {
  return soft_cap * kLog2E * tanhf(__fdividef(score, soft_cap * kLog2E));
}

// Whether a query sees the key that lies `distance` before it.
WAYRA_DEVICE bool is_visible(int distance, int window) {
  return static_cast<unsigned>(distance) < (window == 0 ? 1U << 31 : window);
}

// A lane's pairs of a head that a warp norms and turns. The roundings are spelled out, so that every kernel gets the
// same bits.
template <int kSize>
class Head {
 public:
  // Negative sides are queries.
  WAYRA_DEVICE Head(const AttentionArguments& attention, int side, int token, int head, const float2* turns,
                    const Relay& relay = {}) {
    const AttentionArguments::Source& source = side < 0 ? attention.q : side == 0 ? attention.k : attention.v;
    const int64_t shift = side < 0 ? relay.input_shifts[0] : side == 0 ? relay.input_shifts[1] : relay.input_shifts[2];
    const float* row = source.values + shift + token * source.token_stride + head * source.head_stride;
    const int size = side < 1 ? attention.key_size() : attention.value_size();
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const int pair = lane_index() + i * kWarp;
      const int2 places = rope_places(attention.rope, side < 1 ? attention.pairs : 0, pair);
      const bool present = 2 * pair < size;
      places_[2 * i] = present ? places.x : -1;
      places_[2 * i + 1] = present ? places.y : -1;
    }
    float weights[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      weights[i] = places_[i] >= 0 ? value_or(source.norm.weight, places_[i]) : 0;
    }
    bool missing = false;
    do {
#pragma unroll
      for (int i = 0; i < kCount; ++i) values_[i] = places_[i] >= 0 ? look(row + places_[i]) : 0;
      missing = false;
      for (const float value : values_) missing |= is_missing(value);
    } while (relay.receives && __any_sync(kAllLanes, missing));
    if (source.norm.weight != nullptr) apply_norm(weights, source.norm.epsilon, size);

#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const int pair = lane_index() + i * kWarp;
      if (side < 1 && pair < attention.pairs) rope_apply(turns[pair], values_[2 * i], values_[2 * i + 1]);
    }
  }

  // Brings a query into f16's range. Returns the positive factor that makes its scores exponents of 2.
  WAYRA_DEVICE float fit_query(float attention_scale) {
    float peak = 0;
    for (float& value : values_) {
      value *= attention_scale * kLog2E;
      peak = fmaxf(peak, fabsf(value));
    }
    const HalfRange range(warp_peak(peak));
    for (float& value : values_) value *= range.into;
    return range.back;
  }

  // Calls store(place in the head, f16 bits).
  template <class Store>
  WAYRA_DEVICE void for_each(Store store) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (places_[i] >= 0) store(places_[i], __half_as_ushort(saturate_half(values_[i])));
    }
  }

 private:
  static constexpr int kCount = kSize / kWarp;

  WAYRA_DEVICE void apply_norm(const float (&weights)[kCount], float epsilon, int size) {
    float squares = 0;
    for (const float value : values_) squares = fmaf(value, value, squares);
    const float factor = rsqrtf(fmaf(lanes_sum(squares), __fdividef(1, size), epsilon));
#pragma unroll
    for (int i = 0; i < kCount; ++i) values_[i] *= factor * weights[i];
  }

  float values_[kCount];
  int places_[kCount];
};

}  // namespace wayra::cuda
