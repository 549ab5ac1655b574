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
      const int first_warp = block.warp_of(tile * block.chunks);
      const int last_warp = block.warp_of((tile + 1) * block.chunks - 1);
      shared_array<int2>(kSpansStart)[tile] = {tile_sums(tile + first_warp, 0), tile_sums(tile + last_warp + 1, 0)};
    }
  }

  // For one thread. Worked out now, it is off the kernel's tail.
  WAYRA_DEVICE void describe_target(const Block& block, float weight, const Relay& relay) const {
    const int height = linear.projections[block.projection].matrix.rows;
    const int first_row = block.first_tile * kTileRows;
    const int first = blockIdx.z * slots.output_stride + first_row;
    const bool posts = block.part + 1 < parts;
    const int letter = first_letter((blockIdx.z * groups + blockIdx.y) * block_readers(), (parts - 1) * letters);
    float* place = linear.projections[block.projection].output + first;
    target() = {.place = place,
                .relayed_place = place + relay.output_shifts[block.projection],
                .mailbox = mailboxes + (letter + (posts ? block.part * letters * kLetterStride : 0)),
                .first = first,
                .height = height,
                .rows = min(block.tiles * kTileRows, height - first_row),
                .second_side = linear.gated() ? tile_sums(block.tiles + block.warps, 0) : 0,
                .weight = weight,
                .posts = posts};
  }

  // They arrive while the products are made, before the barrier after those.
  WAYRA_DEVICE void fetch_residuals() const {
    if (linear.residual == nullptr || target().posts) return;
#pragma unroll 1
    for (int index = lane_index(); index < tiles * linear.tokens * kTileRows / 4; index += kWarp) {
      const Output output = locate<4>(index);
      if (output.row >= target().rows) continue;
      copy_piece(shared_address(residuals() + 4 * index), linear.residual + (target().first + offset_of(output)));
    }
    commit_pieces();
  }

  template <int kRows>
  WAYRA_DEVICE void write_outputs(const Relay& relay) const {
#pragma unroll 1
    for (int index = threadIdx.x; index < block_outputs; index += warps * kWarp) {
      if (const Output output = locate<kRows>(index); output.row < target().rows) write<kRows>(output, index, relay);
    }
  }

 private:
  // Where a block's first output goes.
  struct alignas(16) Target {
    float* place;
    float* relayed_place;
    float4* mailbox;  // its own if it posts, otherwise the first
    int first;        // in the step's output
    int height;       // from token to token
    int rows;
    int second_side;  // from the first side's sums
    float weight;     // of its expert
    bool posts;
  };

  struct Output {
    int token, row;  // the row counts from the block's first
  };

  static WAYRA_DEVICE Target& target() {
    static_assert(sizeof(Target) <= kWarpsStart - kTargetStart);
    return *shared_array<Target>(kTargetStart);
  }

  static WAYRA_DEVICE int offset_of(const Output& output) { return output.token * target().height + output.row; }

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
  WAYRA_DEVICE Output locate(unsigned index) const {
    const int unit = index * kRows / kTileRows;
    const int tile = divide_by_tokens(unit);
    return {unit - tile * linear.tokens, tile * kTileRows + static_cast<int>(index * kRows % kTileRows)};
  }

  template <int kRows>
  WAYRA_DEVICE Sums<kRows> sum_warps(const Output& output) const {
    constexpr int kBatch = kRows == 1 ? 4 : 2;
    const unsigned row = output.row;
    const int2 span = shared_array<int2>(kSpansStart)[row / kTileRows];
    const float* first = shared_array<float>(kSumsStart) + tile_sums(0, output.token) + row % kTileRows;
    const float* sides[] = {first, first + target().second_side};
    Sums<kRows> sums{.squares = shared_array<float>(0)[output.token]};
    int entry = span.x;
#pragma unroll 1
    do {
#pragma unroll
      for (int j = 0; j < kBatch; ++j, entry += tile_sums(1, 0)) {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
          add(sums.sides[side], j == 0 || entry < span.y ? Floats<kRows>::load(sides[side] + entry) : Floats<kRows>{});
        }
      }
    } while (entry < span.y);
    return sums;
  }

  WAYRA_DEVICE void post_sums(float4* mailbox, const Sums<1>& sums) const {
    post(mailbox, {sums.sides[0].at[0], sums.sides[1].at[0], sums.squares, 1});
  }

  WAYRA_DEVICE void collect_sums(float4* first_mailbox, Sums<1>& sums) const {
    const auto read = [&](const auto& batch) {
      for (const float4 letter : batch)
        sums.sides[0].at[0] += letter.x, sums.sides[1].at[0] += letter.y, sums.squares += letter.z;
    };
    if (parts == 2) return collect<1>(first_mailbox, 1, {}, read);
    if (parts <= 4) return collect<3>(first_mailbox, parts - 1, {}, read);
    collect<7>(first_mailbox, parts - 1, {}, read);
  }

  // The letters of four rows are the first side, the second if there is one, and the squares if there is a norm.
  WAYRA_DEVICE void post_sums(float4* mailbox, const Sums<4>& sums) const {
    const auto letter = [](const float (&v)[4]) { return float4{v[0], v[1], v[2], v[3] == 0 ? -0.F : v[3]}; };
    post(mailbox, letter(sums.sides[0].at));
    if (linear.gated()) post(mailbox + kLetterStride, letter(sums.sides[1].at));
    if (linear.norm.weight != nullptr) post(mailbox + (letters - 1) * kLetterStride, {sums.squares, 0, 0, 1});
  }

  WAYRA_DEVICE void collect_sums(float4* first_mailbox, Sums<4>& sums) const {
    int kind = 0;
    collect<4>(first_mailbox, (parts - 1) * letters, {}, [&](const auto& batch) {
      for (const float4 letter : batch) {
        if (kind == 0) {
          add(sums.sides[0], {letter.x, letter.y, letter.z, letter.w});
        } else if (kind == 1 && linear.gated()) {
          add(sums.sides[1], {letter.x, letter.y, letter.z, letter.w});
        } else {
          sums.squares += letter.x;
        }
        if (++kind == letters) kind = 0;
      }
    });
  }

  template <int kRows>
  WAYRA_DEVICE void write(const Output& output, int index, const Relay& relay) const {
    const Target own = target();
    const Row* rows = shared_array<Row>(rows_start) + output.row;
    const int offset = offset_of(output);
    auto values = linear.residual != nullptr ? Floats<kRows>::load(residuals() + index * kRows) : Floats<kRows>{};
    Sums<kRows> sums = sum_warps<kRows>(output);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      sums.sides[0].at[i] *= rows[i].scales[0] * own.weight, sums.sides[1].at[i] *= rows[i].scales[1];
    }
    float4* mailbox = own.mailbox + first_letter(index, (parts - 1) * letters);
    if (own.posts) {
      // Each expert has a bias of its own.
#pragma unroll
      for (int i = 0; i < kRows; ++i) sums.sides[0].at[i] += slots.count > 0 ? rows[i].biases[0] * own.weight : 0;
      return post_sums(mailbox, sums);
    }
    if (parts > 1) collect_sums(mailbox, sums);
    const float norm = linear.norm.weight == nullptr ? 1 : rsqrtf(sums.squares * inverse_columns + linear.norm.epsilon);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      values.at[i] = combine(linear, sums.sides[0].at[i] * norm + rows[i].biases[0] * own.weight,
                             sums.sides[1].at[i] * norm + rows[i].biases[1], values.at[i]);
    }
    if (relay.sends) send(own.relayed_place + offset, values);
    values.store(own.place + offset);
  }
};

}  // namespace wayra::cuda
