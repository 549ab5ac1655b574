#pragma once

// What the attention kernels share: heads on their way in, and the rules for scores.

#include "backends/cuda/attention.h"
#include "backends/cuda/kernels/cache_rows.cuh"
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
// same bits. Negative sides are queries.
template <int kCount>
class HeadValues {
 public:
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

 protected:
  // Of the first kNormed values.
  template <int kNormed>
  WAYRA_DEVICE void apply_norm(const float (&weights)[kNormed], float epsilon, int size) {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kNormed; ++i) squares = fmaf(values_[i], values_[i], squares);
    const float factor = rsqrtf(fmaf(lanes_sum(squares), __fdividef(1, size), epsilon));
#pragma unroll
    for (int i = 0; i < kNormed; ++i) values_[i] *= factor * weights[i];
  }

  WAYRA_DEVICE uint16_t bits(int i) const { return __half_as_ushort(saturate_half(values_[i])); }

  float values_[kCount];
};

template <int kSize>
class Head : public HeadValues<kSize / kWarp> {
 public:
  // Finds the values, which need not be there yet.
  WAYRA_DEVICE Head(const AttentionArguments& attention, int side, int token, int head, const Relay& relay = {}) {
    const AttentionArguments::Source& source = side < 0 ? attention.q : side == 0 ? attention.k : attention.v;
    const int64_t shift = side < 0 ? relay.input_shifts[0] : side == 0 ? relay.input_shifts[1] : relay.input_shifts[2];
    row_ = source.head(token, head) + shift;
    relayed_ = shift != 0, normed_ = source.normed, epsilon_ = source.norm.epsilon;
    size_ = side < 1 ? attention.key_size() : attention.value_size();
    pairs_ = side < 1 ? attention.pairs : 0;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const int pair = lane_index() + i * kWarp;
      const int2 places = rope_places(attention.rope, pairs_, pair);
      places_[2 * i] = 2 * pair < size_ ? places.x : -1;
      places_[2 * i + 1] = 2 * pair < size_ ? places.y : -1;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) weights_[i] = places_[i] >= 0 ? value_or(source.norm.weight, places_[i], 1) : 0;
  }

  WAYRA_DEVICE void load(const float2* turns) {
    bool missing = false;
    do {
#pragma unroll
      for (int i = 0; i < kCount; ++i) values_[i] = places_[i] >= 0 ? look(row_ + places_[i]) : 0;
      missing = false;
      for (const float value : values_) missing |= is_missing(value);
    } while (relayed_ && __any_sync(kAllLanes, missing));
    if (normed_) this->apply_norm(weights_, epsilon_, size_);
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const int pair = lane_index() + i * kWarp;
      if (pair < pairs_) rope_apply(turns[pair], values_[2 * i], values_[2 * i + 1]);
    }
  }

  // Stores f16 values at place_of(index in the head).
  template <class PlaceOf>
  WAYRA_DEVICE void store(PlaceOf place_of) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (places_[i] >= 0) *place_of(places_[i]) = this->bits(i);
    }
  }

  // For a cache that is not F16. `scratch` is shared memory for kSize floats.
  WAYRA_DEVICE void encode(const AttentionArguments::Cache& cache, float* scratch, std::byte* row) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (places_[i] >= 0) scratch[places_[i]] = values_[i];
    }
    __syncwarp();
    encode_row(cache, scratch, row);
    __syncwarp();
  }

 private:
  static constexpr int kCount = kSize / kWarp;
  using HeadValues<kCount>::values_;

  const float* row_;
  bool relayed_, normed_;
  float epsilon_;
  int size_, pairs_;
  int places_[kCount];
  float weights_[kCount];
};

// The same for a head that begins with a latent part. A lane has runs of four of that, and then one pair of the rest.
class LatentHead : public HeadValues<kMaxKeySize / kWarp> {
 public:
  WAYRA_DEVICE LatentHead(const AttentionArguments& attention, int side, int token, int head, const Relay& relay = {})
      : attention_(&attention), is_key_(side >= 0) {
    const int64_t latent_shift = is_key_ ? relay.input_shifts[2] : relay.input_shifts[3];
    const int64_t shift = is_key_ ? relay.input_shifts[1] : relay.input_shifts[0];
    latent_ = (is_key_ ? attention.latent_k : attention.latent_q).head(token, head) + latent_shift;
    rest_ = (is_key_ ? attention.k : attention.q).head(token, head) + shift;
    latent_relayed_ = latent_shift != 0, rest_relayed_ = shift != 0;
    places_ = rope_places(attention.rope, attention.pairs, lane_index());
  }

  WAYRA_DEVICE void load(const float2* turns) {
    float weights[kLatent] = {};
#pragma unroll
    for (int i = 0; i < kLatent; i += 4) {
      const auto* own = reinterpret_cast<const float4*>(attention_->latent_k.norm.weight + place(i));
      if (is_key_ && has(i)) spread(*own, weights + i);
    }
    bool missing = false;
    do {
      float4 runs[kLatent / 4] = {};
#pragma unroll
      for (int i = 0; i < kLatent; i += 4) look_if(has(i), runs[i / 4], latent_ + place(i));
      const float x = has_pair() ? look(rest_ + places_.x) : 0;
      const float y = has_pair() ? look(rest_ + places_.y) : 0;
      values_[kLatent] = x, values_[kLatent + 1] = y;
      missing = rest_relayed_ && (is_missing(x) || is_missing(y));
#pragma unroll
      for (int i = 0; i < kLatent; i += 4) {
        missing |= latent_relayed_ && is_missing(runs[i / 4]);
        spread(runs[i / 4], values_ + i);
      }
    } while (__any_sync(kAllLanes, missing));
    if (is_key_) apply_norm(weights, attention_->latent_k.norm.epsilon, attention_->value_size());
    if (lane_index() < attention_->pairs) rope_apply(turns[lane_index()], values_[kLatent], values_[kLatent + 1]);
  }

  template <class PlaceOf>
  WAYRA_DEVICE void store(PlaceOf place_of) const {
#pragma unroll
    for (int i = 0; i < kLatent; i += 4) {
      if (has(i)) *reinterpret_cast<ushort4*>(place_of(place(i))) = {bits(i), bits(i + 1), bits(i + 2), bits(i + 3)};
    }
    if (!has_pair()) return;
    *place_of(attention_->value_size() + places_.x) = bits(kLatent);
    *place_of(attention_->value_size() + places_.y) = bits(kLatent + 1);
  }

 private:
  static constexpr int kLatent = kMaxValueSize / kWarp;

  static WAYRA_DEVICE int place(int i) { return i * kWarp + 4 * lane_index(); }
  static WAYRA_DEVICE void spread(float4 v, float* to) { to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w; }
  WAYRA_DEVICE bool has(int i) const { return place(i) < attention_->value_size(); }
  WAYRA_DEVICE bool has_pair() const { return attention_->value_size() + 2 * lane_index() < attention_->key_size(); }

  const AttentionArguments* attention_;
  const float* latent_;
  const float* rest_;
  bool is_key_, latent_relayed_, rest_relayed_;
  int2 places_;
};

}  // namespace wayra::cuda
