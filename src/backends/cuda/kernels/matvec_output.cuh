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

  // Includes the wait and the barrier after the products. The last warps have the least to multiply, so they take the
  // first outputs, and find their places while the others still work.
  template <int kRows>
  WAYRA_DEVICE void write_outputs(const Block& block, const Relay& relay) const {
    const int threads = warps * kWarp;
    int index = threads - 1 - threadIdx.x;
#pragma unroll 1
    do {
      const Route route = find_route<kRows>(block, index, relay);
      if (index < threads) {
        await_pieces<0>();
        wait_for_kernel_before();
        __syncthreads();
      }
      if (route.first_sum < route.end_sum) write<kRows>(route, relay);
      index += threads;
    } while (index < block_outputs);
  }

 private:
  struct Output {
    int token, row;  // the row counts from the block's first
    int place;       // in the step's output
    bool present;
  };

  // All that an output needs but for what the products leave. Its numbers are bytes into shared memory.
  struct Route {
    int first_sum, end_sum, second_side;  // no sums for no output
    int row, squares, residual;
    float weight;
    bool posts;
    float4* mailbox;  // its own if it posts, otherwise the first
    float* place;
    float* relayed_place;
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
  WAYRA_DEVICE Route find_route(const Block& block, int index, const Relay& relay) const {
    const Output output = locate<kRows>(block, index);
    const bool present = output.present && index < block_outputs;
    const int2 span = present ? shared_array<int2>(kSpansStart)[output.row / kTileRows] : int2{};
    const int own = kSumsStart + 4 * (tile_sums(0, output.token) + output.row % kTileRows);
    const bool posts = block.part + 1 < parts;
    const int first = first_letter((blockIdx.z * groups + blockIdx.y) * block_outputs + index, (parts - 1) * letters);
    float* place = linear.projections[block.projection].output + output.place;
    Route route{.first_sum = own + 4 * span.x,
                .end_sum = own + 4 * span.y,
                .second_side = linear.gated() ? 4 * tile_sums(block.tiles + block.warps, 0) : 0,
                .row = rows_start + output.row * static_cast<int>(sizeof(Row)),
                .squares = 4 * output.token,
                .residual = residuals_start + 4 * kRows * index,
                .weight = block.weight,
                .posts = posts,
                .mailbox = mailboxes + (first + (posts ? block.part * letters * kLetterStride : 0)),
                .place = place,
                .relayed_place = place + relay.output_shifts[block.projection]};
    // Or the compiler would put off the work until its results are used.
    asm volatile(""
                 : "+r"(route.first_sum), "+r"(route.end_sum), "+r"(route.second_side), "+r"(route.row),
                   "+r"(route.squares), "+r"(route.residual), "+l"(route.mailbox), "+l"(route.place),
                   "+l"(route.relayed_place));
    return route;
  }

  template <int kRows>
  WAYRA_DEVICE Sums<kRows> sum_warps(const Route& route) const {
    constexpr int kBatch = kRows == 1 ? 4 : 2;
    const int stride = 4 * tile_sums(1, 0);
    Sums<kRows> sums{.squares = *shared_array<float>(route.squares)};
    int first = route.first_sum;
#pragma unroll 1
    do {
#pragma unroll
      for (int j = 0; j < kBatch; ++j, first += stride) {
        const bool present = j == 0 || first < route.end_sum;
#pragma unroll
        for (int side = 0; side < 2; ++side) {
          add(sums.sides[side],
              present ? Floats<kRows>::load(shared_array<float>(first + side * route.second_side)) : Floats<kRows>{});
        }
      }
    } while (first < route.end_sum);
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
  WAYRA_DEVICE void write(const Route& route, const Relay& relay) const {
    const Row* rows = shared_array<Row>(route.row);
    auto values =
        linear.residual != nullptr ? Floats<kRows>::load(shared_array<float>(route.residual)) : Floats<kRows>{};
    Sums<kRows> sums = sum_warps<kRows>(route);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      sums.sides[0].at[i] *= rows[i].scales[0] * route.weight, sums.sides[1].at[i] *= rows[i].scales[1];
    }
    if (route.posts) {
      // Each expert has a bias of its own.
#pragma unroll
      for (int i = 0; i < kRows; ++i) sums.sides[0].at[i] += slots.count > 0 ? rows[i].biases[0] * route.weight : 0;
      return post_sums(route.mailbox, sums);
    }
    if (parts > 1) collect_sums(route.mailbox, sums);
    const float norm = linear.norm.weight == nullptr ? 1 : rsqrtf(sums.squares * inverse_columns + linear.norm.epsilon);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      values.at[i] = combine(linear, sums.sides[0].at[i] * norm + rows[i].biases[0] * route.weight,
                             sums.sides[1].at[i] * norm + rows[i].biases[1], values.at[i]);
    }
    if (relay.sends) send(route.relayed_place, values);
    values.store(route.place);
  }
};

}  // namespace wayra::cuda
