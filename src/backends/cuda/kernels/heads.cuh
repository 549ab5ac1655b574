#pragma once

// What the attention kernels share: the rows of the cache, and the heads on their way into it.

#include "backends/cuda/attention.h"
#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/rope.cuh"

namespace wayra::cuda {

// The turn of each pair at one position.
using Turns = float2[kMaxHeadSize / 2];

WAYRA_DEVICE void fill_turns(const AttentionArguments& attention, int position, Turns& turns) {
  if (threadIdx.x < attention.pairs)
    turns[threadIdx.x] = rope_turn(attention.rope, position, attention.frequencies[threadIdx.x]);
}

// Side 0 is the keys, and side 1 the values.
WAYRA_DEVICE uint16_t* cache_row(const AttentionArguments& attention, int side, int page, int cache_head,
                                 int token_in_page) {
  const int64_t row = (static_cast<int64_t>(page) * attention.cache_heads + cache_head) * kPageTokens + token_in_page;
  return (side == 0 ? attention.key_cache : attention.value_cache) + row * attention.head_size;
}

// Whether a query sees the key that lies `distance` before it.
WAYRA_DEVICE bool is_visible(int distance, int window) {
  return static_cast<unsigned>(distance) < (window == 0 ? 1U << 31 : window);
}

// kThreads threads start to copy a tile of cache rows. What lies past `rows` or the head's size becomes zeros.
template <int kSize, int kKeys, int kThreads, CachePolicy kPolicy = CachePolicy::normal>
WAYRA_DEVICE void fetch_tile(std::byte* tile, const uint16_t* first_row, int rows, int head_size, int thread) {
  constexpr int kPieces = kSize / 8;
  constexpr int kRowsAtOnce = kThreads / kPieces;
  // CUDA 13.0 assembles an illegal instruction for a copy with a policy whose address has a uniform part.
  const uint32_t start = kPolicy == CachePolicy::normal ? shared_address(tile) : opaque(shared_address(tile));
  const int piece = thread % kPieces;
  if (piece * 8 >= head_size) rows = 0;
#pragma unroll
  for (int i = 0; i < kKeys; i += kRowsAtOnce) {
    const int row = i + thread / kPieces;
    const bool present = row < rows;
    copy_piece<kPolicy>(start + swizzled(kKeys, row, piece), first_row + (present ? row * head_size + piece * 8 : 0),
                        present);
  }
  commit_pieces();
}

// A lane's two pairs of a head that a warp norms and turns. The roundings are spelled out, so that every kernel gets
// the same bits.
class Head {
 public:
  // Negative sides are queries.
  WAYRA_DEVICE Head(const AttentionArguments& attention, int side, int token, int head, const Turns& turns) {
    const AttentionArguments::Source& source = side < 0 ? attention.q : side == 0 ? attention.k : attention.v;
    const float* row = source.values + token * source.token_stride + head * attention.head_size;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int pair = lane_index() + i * kWarp;
      const int2 places = rope_places(attention.rope, attention.pairs, pair);
      const bool present = 2 * pair < attention.head_size;
      places_[2 * i] = present ? places.x : -1;
      places_[2 * i + 1] = present ? places.y : -1;
    }
    float weights[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values_[i] = places_[i] >= 0 ? row[places_[i]] : 0;
      weights[i] = places_[i] >= 0 ? value_or(source.norm.weight, places_[i]) : 0;
    }
    if (source.norm.weight != nullptr) apply_norm(weights, source.norm.epsilon, attention.head_size);

#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int pair = lane_index() + i * kWarp;
      if (side < 1 && pair < attention.pairs) rope_apply(turns[pair], values_[2 * i], values_[2 * i + 1]);
    }
  }

  // Brings a query into f16's range. Returns the positive factor that makes its scores exponents of 2.
  WAYRA_DEVICE float fit_query(float attention_scale) {
    float peak = 0;
    for (float& value : values_) {
      value *= attention_scale * 1.44269504F;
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
  static constexpr int kCount = 4;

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
