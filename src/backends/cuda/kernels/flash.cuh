#pragma once

// Attention of a warp's 16 queries over tiles of keys, with a running softmax. Tiles in shared memory are `swizzled`.

#include "backends/cuda/kernels/heads.cuh"

namespace wayra::cuda {

// Lane 4g + t holds queries g and g + 8. Element 4j + 2r + c of an array belongs to the r-th of them, at key or
// dimension 8j + 2t + c.
template <int kSize, int kValueSize, int kKeys>
struct Flash {
  using Scores = float[kKeys / 2];
  using Weights = uint32_t[kKeys / 16][4];

  float output[kValueSize / 2] = {};
  float peak[2] = {-INFINITY, -INFINITY};
  float total[2] = {};  // this lane's part

  static WAYRA_DEVICE void score(const std::byte* queries, int query_rows, int first_row, const std::byte* keys,
                                 Scores& scores) {
    const int lane = lane_index();
    for (float& value : scores) value = 0;
#pragma unroll
    for (int piece = 0; piece < kSize / 8; piece += 2) {
      uint32_t a[4];
      load_matrices(a, queries + swizzled(query_rows, first_row + lane % 16, piece + lane / 16));
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        uint32_t b[4];
        load_matrices(b, keys + swizzled(kKeys, key + lane / 16 * 8 + lane % 8, piece + lane / 8 % 2));
        mma(&scores[key / 2], a, b[0], b[1]);
        mma(&scores[key / 2 + 4], a, b[2], b[3]);
      }
    }
  }

  // Hides from query r the keys of this tile after last[r], and those `window` or more before it.
  static WAYRA_DEVICE void mask(Scores& scores, const int (&last)[2], int window) {
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      const int distance = last[i / 2 % 2] - lane_index() % 4 * 2 - (i / 4 * 8 + i % 2);
      if (!is_visible(distance, window)) scores[i] = -INFINITY;
    }
  }

  // Turns scores into weights relative to the highest score so far, and brings the sums to that level.
  WAYRA_DEVICE void weigh(Scores& scores, const float (&factors)[2], Weights& weights) {
    float levels[2];
    float fades[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float highest = -INFINITY;
#pragma unroll
      for (int j = 2 * r; j < kKeys / 2; j += 4) highest = fmaxf(highest, fmaxf(scores[j], scores[j + 1]));
      highest = fmaxf(peak[r], lanes_max<4>(highest) * factors[r]);
      levels[r] = highest == -INFINITY ? 0 : highest;
      fades[r] = fast_exp2(peak[r] - levels[r]);
      peak[r] = highest;
      total[r] *= fades[r];
    }
#pragma unroll
    for (int i = 0; i < kKeys / 2; i += 2) {
      const int r = i / 2 % 2;
      const float low = fast_exp2(scores[i] * factors[r] - levels[r]);
      const float high = fast_exp2(scores[i + 1] * factors[r] - levels[r]);
      total[r] += low + high;
      weights[i / 8][i / 2 % 4] = pack_halves(low, high);
    }
    // The peak soon settles.
    if (__any_sync(kAllLanes, fades[0] != 1 || fades[1] != 1)) {
#pragma unroll
      for (int i = 0; i < kValueSize / 2; ++i) output[i] *= fades[i / 2 % 2];
    }
  }

  WAYRA_DEVICE void add_values(const Weights& weights, const std::byte* values) {
    const int lane = lane_index();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
#pragma unroll
      for (int piece = 0; piece < kValueSize / 8; piece += 2) {
        uint32_t b[4];
        load_matrices_transposed(b, values + swizzled(kKeys, key + lane % 16, piece + lane / 16));
        mma(&output[4 * piece], weights[key / 16], b[0], b[1]);
        mma(&output[4 * piece + 4], weights[key / 16], b[2], b[3]);
      }
    }
  }
};

}  // namespace wayra::cuda
