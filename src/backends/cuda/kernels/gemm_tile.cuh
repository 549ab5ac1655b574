#pragma once

// What the matrix-matrix kernels share: how work is cut into items, and what becomes of an item's sums.
//
// An item is 256 weight rows by one tile of tokens, over a range of slices. Each of eight warps has two tiles of rows:
// adjacent ones, or in a gated step the same tile of both projections, so that a thread holds both factors.

#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/weight_layout.cuh"

namespace wayra::cuda {

// A warp's part of an item.
struct GemmItem {
  int projections[2];
  int tiles[2];  // may be past the matrix's last
  int token_tile, end_token;
  int expert;
  int split, first_slice, end_slice;
};

struct GemmWork : KernelDefaults, GemmArguments {
  static constexpr int kWarps = 8;

  int token_tiles;
  int first_groups[kMaxProjections + 1];  // of 256 rows

  explicit GemmWork(const GemmArguments& arguments)
      : GemmArguments(arguments), token_tiles(ceil_div(linear.tokens, input.tile_tokens)) {
    for (int i = 0; i <= kMaxProjections; ++i) first_groups[i] = gemm_row_groups(linear, i);
  }

  WAYRA_PORTABLE int items() const { return first_groups[kMaxProjections] * splits * token_tiles; }

  WAYRA_DEVICE bool exists(int index) const {
    return index < items() &&
           (expert_tiles == nullptr || expert_tiles[index / first_groups[kMaxProjections]].tokens > 0);
  }

  // Items that run at the same time share their weights. With experts, that is so of adjacent tiles of tokens.
  WAYRA_DEVICE GemmItem item(int index, int warp) const {
    const bool routed = expert_tiles != nullptr;
    const int period = routed ? first_groups[kMaxProjections] : token_tiles;
    const int token_tile = routed ? index / period : index % period;
    const int rest = routed ? index % period : index / period;
    const ExpertTile tile =
        routed ? expert_tiles[token_tile] : ExpertTile{0, linear.tokens - token_tile * input.tile_tokens};
    const int split = rest % splits;
    const int group = rest / splits;
    const int projection = (group >= first_groups[1]) + (group >= first_groups[2]);
    const int own = (group - first_groups[projection]) * kWarps + warp;
    const bool gated = linear.gated();
    return {.projections = {projection, projection + gated},
            .tiles = {gated ? own : 2 * own, gated ? own : 2 * own + 1},
            .token_tile = token_tile,
            .end_token = token_tile * input.tile_tokens + tile.tokens,
            .expert = tile.expert,
            .split = split,
            .first_slice = input.slices * split / splits,
            .end_slice = input.slices * (split + 1) / splits};
  }

  // Warps past the matrix's edge repeat its last tile, and store nothing.
  WAYRA_DEVICE const std::byte* tile_address(const GemmItem& item, int side) const {
    const TiledMatrix& matrix = linear.projections[item.projections[side]].matrix;
    return matrix.data +
           (item.expert * matrix.tiles() + min(item.tiles[side], matrix.tiles() - 1)) * matrix.tile_bytes();
  }

  WAYRA_DEVICE const std::byte* input_address(const GemmItem& item, int slice) const {
    return input.data + static_cast<int64_t>(item.token_tile * input.slices + slice) * input.slice_bytes();
  }

  // These two bring what `store` will read into the L2 cache, so that it does not wait for memory.
  WAYRA_DEVICE void prefetch_row_scales(const GemmItem& item) const {
    for (int side = 0; side < 2; ++side) {
      const TiledMatrix& matrix = linear.projections[item.projections[side]].matrix;
      if (lane_index() == 0 && item.tiles[side] < matrix.tiles())
        prefetch_line(matrix.row_scales + item.expert * matrix.rows + item.tiles[side] * kTileRows);
    }
  }

  template <int kTokens>
  WAYRA_DEVICE void prefetch_residual(const GemmItem& item) const {
    const int height = linear.projections[0].matrix.rows;
    const int row = item.tiles[0] * kTileRows;
    if (linear.residual == nullptr || row >= height) return;
    for (int token = item.token_tile * kTokens + lane_index();
         token < min(linear.tokens, (item.token_tile + 1) * kTokens); token += kWarp) {
      prefetch_line(linear.residual + static_cast<int64_t>(token) * height + row);
    }
  }

  // sums[side][4 * j + 2 * r + c] is row 2g + r of token 8j + 2t + c, in lane 4g + t.
  template <int kTokens>
  WAYRA_DEVICE void store(const GemmItem& item, float (&sums)[2][kTokens / 2]) const {
    const int first_token = item.token_tile * kTokens + lane_index() % 4 * 2;
    const int rows[2] = {item.tiles[0] * kTileRows + lane_index() / 4 * 2,
                         item.tiles[1] * kTileRows + lane_index() / 4 * 2};
    scale_sums<kTokens>(item, first_token, rows, sums);
    const bool finished = splits == 1;
    if (finished && linear.activated) {
#pragma unroll
      for (int i = 0; i < kTokens / 2; ++i) sums[0][i] = combine(linear, sums[0][i], sums[1][i], 0);
      if (!linear.gated()) {
#pragma unroll
        for (float& sum : sums[1]) sum = activate(linear.activation, sum);
      }
    }
    if (packed_output.data != nullptr) return store_packed<kTokens>(first_token, rows[0], sums[0]);
    if (finished && linear.residual != nullptr) {
#pragma unroll
      for (int side = 0; side < 2; ++side) add_residual<kTokens>(first_token, rows[side], sums[side]);
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      if (side == 1 && finished && linear.gated()) break;
      const int index = item.projections[side];
      const int height = linear.projections[index].matrix.rows;
      const int stride = finished ? height : linear.rows_before(linear.count);
      float* output =
          finished ? linear.projections[index].output
                   : partials + static_cast<int64_t>(item.split) * linear.tokens * stride + linear.rows_before(index);
      visit_pairs<kTokens>(
          output, stride, height, first_token, item.end_token, rows[side], sums[side],
          [](float2* pair, float low, float high) { *pair = {low, high}; },
          [](float* single, float value) { *single = value; });
    }
  }

 private:
  template <int kTokens>
  WAYRA_DEVICE void scale_sums(const GemmItem& item, int first_token, const int (&rows)[2],
                               float (&sums)[2][kTokens / 2]) const {
    float scales[2][2];
    float biases[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const LinearArguments::Projection& projection = linear.projections[item.projections[i / 2]];
      const int row = item.expert * projection.matrix.rows + min(rows[i / 2] + i % 2, projection.matrix.rows - 1);
      scales[i / 2][i % 2] = projection.matrix.row_scales[row];
      biases[i / 2][i % 2] = splits == 1 ? value_or(projection.bias, row) : 0;
    }
#pragma unroll
    for (int j = 0; j < kTokens / 8; ++j) {
      const float4 two = input.tokens == nullptr ? float4{1, 0, 1, 0}
                                                 : *reinterpret_cast<const float4*>(input.tokens + first_token + 8 * j);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& sum = sums[i / 4][4 * j + i % 4];
        sum = sum * scales[i / 4][i / 2 % 2] * (i % 2 == 0 ? two.x : two.z) + biases[i / 4][i / 2 % 2];
      }
    }
  }

  // Calls `on_pair` for the two rows of each of this thread's tokens, or, where they are not aligned, `on_single` for
  // each.
  template <int kTokens, class Float, class OnPair, class OnSingle>
  WAYRA_DEVICE void visit_pairs(Float* matrix, int stride, int height, int first_token, int end_token, int row,
                                float (&sums)[kTokens / 2], OnPair on_pair, OnSingle on_single) const {
    if (row >= height) return;
    Float* first = matrix + static_cast<int64_t>(first_token) * stride + row;
    const int tokens = end_token - first_token;
    if (((stride | height) & 1) == 0 && reinterpret_cast<uintptr_t>(matrix) % sizeof(float2) == 0) {
      using Pair = std::conditional_t<std::is_const_v<Float>, const float2, float2>;
#pragma unroll
      for (int i = 0; i < kTokens / 4; ++i) {
        const int token = i / 2 * 8 + i % 2;
        const int low = i / 2 * 4 + i % 2;
        if (token < tokens)
          on_pair(reinterpret_cast<Pair*>(first + static_cast<int64_t>(token) * stride), sums[low], sums[low + 2]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kTokens / 2; ++i) {
        const int token = i / 4 * 8 + i % 2;
        const int side = i / 2 % 2;
        if (token < tokens && row + side < height)
          on_single(first + static_cast<int64_t>(token) * stride + side, sums[i]);
      }
    }
  }

  template <int kTokens>
  WAYRA_DEVICE void add_residual(int first_token, int row, float (&sums)[kTokens / 2]) const {
    const int height = linear.projections[0].matrix.rows;
    visit_pairs<kTokens>(
        linear.residual, height, height, first_token, linear.tokens, row, sums,
        [](const float2* pair, float& low, float& high) {
          const float2 both = *pair;
          low += both.x, high += both.y;
        },
        [](const float* single, float& value) { value += *single; });
  }

  // No block sees a whole token, so none knows its largest value. But a product is at most the lengths of its row and
  // its input multiplied, and an activation at most its argument. That bound is loose by some 2^15, which f16 can
  // spare.
  template <int kTokens>
  WAYRA_DEVICE void store_packed(int first_token, int row, const float (&values)[kTokens / 2]) const {
    const float row_norms =
        *linear.projections[0].matrix.largest_row_norm * *linear.projections[1].matrix.largest_row_norm;
    float bounds[kTokens / 4];
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) bounds[i] = row_norms * input.tokens[first_token + i / 2 * 8 + i % 2].squares;
    std::byte* pairs[2] = {packed_pair(packed_output, first_token, row),
                           packed_pair(packed_output, first_token + 1, row)};
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) {
      const HalfRange range(bounds[i]);
      const int low = i / 2 * 4 + i % 2;
      at<uint32_t>(pairs[i % 2] + i / 2 * swizzled(kTokens, 8, 0)) =
          pack_halves(values[low] * range.into, values[low + 2] * range.into);
      if (row == 0) packed_output.tokens[first_token + i / 2 * 8 + i % 2].scale = range.back;
    }
  }
};

}  // namespace wayra::cuda
