#pragma once

// Turns the sums that the warps of the matrix-vector kernel leave into its outputs. A thread finishes one row of a
// token, or four adjacent ones.

#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/mailbox.cuh"
#include "backends/cuda/kernels/matvec_input.cuh"

namespace wayra::cuda {

struct MatvecOutput : MatvecInput {
  float4* mailboxes;

  // Starts to gather what the outputs need besides their sums, to keep the kernel's tail short.
  WAYRA_DEVICE void describe_rows(const Block& block, int expert) const {
    const int height = linear.projections[block.projection].matrix.rows;
    for (int i = threadIdx.x; i < block.tiles * kTileRows; i += blockDim.x) {
      const int row = expert * height + min(block.first_tile * kTileRows + i, height - 1);
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const LinearArguments::Projection& own = linear.projections[block.projection + (linear.gated() ? side : 0)];
        copy_float(&shared_array<Row>(rows_start)[i].scales[side], own.matrix.row_scales, row);
        copy_float(&shared_array<Row>(rows_start)[i].biases[side], own.bias, row);
      }
    }
    commit_pieces();
    if (const int tile = threadIdx.x; tile < block.tiles) {
      const int first_warp = small_quotient(tile * block.chunks, block.chunks_per_warp);
      const int last_warp = small_quotient((tile + 1) * block.chunks - 1, block.chunks_per_warp);
      shared_array<int2>(kSpansStart)[tile] = {tile_sums(tile + first_warp, 0), tile_sums(tile + last_warp + 1, 0)};
    }
  }

  // They arrive while the products are made, before the barrier after those.
  WAYRA_DEVICE void fetch_residuals(const Block& block) const {
    if (linear.residual == nullptr || block.part + 1 < parts) return;
#pragma unroll 1
    for (int index = lane_index(); index < block.tiles * linear.tokens * kTileRows / 4; index += kWarp) {
      const Output output = locate<4>(block, index);
      if (output.present) copy_piece(shared_address(residuals() + 4 * index), linear.residual + output.place);
    }
    commit_pieces();
  }

  template <int kRows>
  WAYRA_DEVICE void write_outputs(const Block& block, const Relay& relay) const {
#pragma unroll 1
    for (int index = threadIdx.x; index < block_outputs; index += blockDim.x) {
      if (const Output output = locate<kRows>(block, index); output.present) write<kRows>(block, output, index, relay);
    }
  }

 private:
  struct Output {
    int token, row;  // the row counts from the block's first
    int place;       // in the step's output
    bool present;
  };

  template <int kRows>
  struct Sums {
    Floats<kRows> sides[2];
    float squares;
  };

  template <int kRows>
  static WAYRA_DEVICE void add(Floats<kRows>& to, const Floats<kRows> values) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) to.at[i] += values.at[i];
  }

  WAYRA_DEVICE float* residuals() const { return shared_array<float>(residuals_start); }

  // Adjacent indices are a tile's rows for one token.
  template <int kRows>
  WAYRA_DEVICE Output locate(const Block& block, int index) const {
    const int unit = index * kRows / kTileRows;
    const int tile = divide_by_tokens(unit);
    const int height = linear.projections[block.projection].matrix.rows;
    Output output{.token = unit - tile * linear.tokens, .row = tile * kTileRows + index * kRows % kTileRows};
    const int row = block.first_tile * kTileRows + output.row;
    output.place = blockIdx.z * slots.output_stride + output.token * height + row;
    output.present = tile < block.tiles && row < height;
    return output;
  }

  template <int kRows>
  WAYRA_DEVICE Sums<kRows> sum_warps(const Block& block, const Output& output) const {
    constexpr int kBatch = kRows == 1 ? 4 : 2;
    const int2 span = shared_array<int2>(kSpansStart)[output.row / kTileRows];
    const float* first = shared_array<float>(kSumsStart) + tile_sums(0, output.token) + output.row % kTileRows;
    const float* second = first + (linear.gated() ? tile_sums(block.tiles + block.warps, 0) : 0);
    Sums<kRows> sums{.squares = shared_array<float>(0)[output.token]};
#pragma unroll 1
    for (int i = span.x; i < span.y; i += kBatch * tile_sums(1, 0)) {
#pragma unroll
      for (int j = 0; j < kBatch; ++j) {
        const int entry = i + tile_sums(j, 0);
        if (entry >= span.y) continue;
        add(sums.sides[0], Floats<kRows>::load(first + entry)), add(sums.sides[1], Floats<kRows>::load(second + entry));
      }
    }
    return sums;
  }

  WAYRA_DEVICE void post_sums(float4* mailbox, const Sums<1>& sums) const {
    post(mailbox, {sums.sides[0].at[0], sums.sides[1].at[0], sums.squares, 1});
  }

  WAYRA_DEVICE void collect_sums(float4* first_mailbox, Sums<1>& sums) const {
    collect<7>(first_mailbox, parts - 1, block_outputs, [&](float4 letter) {
      sums.sides[0].at[0] += letter.x, sums.sides[1].at[0] += letter.y, sums.squares += letter.z;
    });
  }

  // The letters of four rows are the first side, the second if there is one, and the squares if there is a norm.
  WAYRA_DEVICE void post_sums(float4* mailbox, const Sums<4>& sums) const {
    const auto letter = [](const float (&v)[4]) { return float4{v[0], v[1], v[2], v[3] == 0 ? -0.F : v[3]}; };
    post(mailbox, letter(sums.sides[0].at));
    if (linear.gated()) post(mailbox + block_outputs, letter(sums.sides[1].at));
    if (linear.norm.weight != nullptr) post(mailbox + (letters - 1) * block_outputs, {sums.squares, 0, 0, 1});
  }

  WAYRA_DEVICE void collect_sums(float4* first_mailbox, Sums<4>& sums) const {
    int kind = 0;
    collect<4>(first_mailbox, (parts - 1) * letters, block_outputs, [&](float4 letter) {
      if (kind == 0) {
        add(sums.sides[0], {letter.x, letter.y, letter.z, letter.w});
      } else if (kind == 1 && linear.gated()) {
        add(sums.sides[1], {letter.x, letter.y, letter.z, letter.w});
      } else {
        sums.squares += letter.x;
      }
      if (++kind == letters) kind = 0;
    });
  }

  template <int kRows>
  WAYRA_DEVICE void write(const Block& block, const Output& output, int index, const Relay& relay) const {
    const Row* rows = shared_array<Row>(rows_start) + output.row;
    Sums<kRows> sums = sum_warps<kRows>(block, output);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      sums.sides[0].at[i] *= rows[i].scales[0] * block.weight, sums.sides[1].at[i] *= rows[i].scales[1];
    }
    if (parts > 1) {
      float4* first_mailbox = mailboxes + (blockIdx.z * groups + blockIdx.y) * parts * letters * block_outputs + index;
      if (block.part + 1 < parts) {
        // Each expert has a bias of its own.
#pragma unroll
        for (int i = 0; i < kRows; ++i) sums.sides[0].at[i] += slots.count > 0 ? rows[i].biases[0] * block.weight : 0;
        return post_sums(first_mailbox + block.part * letters * block_outputs, sums);
      }
      collect_sums(first_mailbox, sums);
    }
    const float norm = linear.norm.weight == nullptr ? 1 : rsqrtf(sums.squares * inverse_columns + linear.norm.epsilon);
    auto values = linear.residual != nullptr ? Floats<kRows>::load(residuals() + index * kRows) : Floats<kRows>{};
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      values.at[i] = combine(linear, sums.sides[0].at[i] * norm + rows[i].biases[0] * block.weight,
                             sums.sides[1].at[i] * norm + rows[i].biases[1], values.at[i]);
    }
    float* place = linear.projections[block.projection].output + output.place;
    if (relay.sends) send(place + relay.output_shifts[block.projection], values);
    values.store(place);
  }
};

}  // namespace wayra::cuda
