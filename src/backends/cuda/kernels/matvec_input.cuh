#pragma once

// Brings the input of the matrix-vector kernel into shared memory as f16.

#include "backends/cuda/kernels/matvec_block.cuh"

namespace wayra::cuda {

struct MatvecInput : MatvecBase {
  // The part of the input that a block reads.
  struct Source {
    const float* values;
    int first_chunk, chunks;
    bool relayed;
  };

  WAYRA_DEVICE Source find_source(const Block& block, const Relay& relay) const {
    const bool relayed = relay.receives && !slots.is_first;
    return {
        linear.input + (relayed ? relay.input_shifts[0] : 0) + (slot() * slot_reciprocal >> 16) * slots.input_stride,
        block.first_chunk, block.chunks, relayed};
  }

  // kOneToken spares registers and code where there cannot be more.
  template <bool kOneToken = false>
  WAYRA_DEVICE void convert_input(const Source& source) const {
    if (linear.norm.weight == nullptr) {
      convert_plain<kOneToken ? 2 : 4>(source);
    } else if (kOneToken || linear.tokens == 1) {
      convert_normed<1>(source);
    } else {
      convert_normed<kMaxTokens / 2>(source);
    }
  }

  WAYRA_DEVICE void prefetch_norm(const Block& block) const {
    const int column = block.first_chunk * kChunkColumns + threadIdx.x * kWarp;
    if (linear.norm.weight != nullptr && threadIdx.x * kWarp < block.chunks * kChunkColumns &&
        column < linear.columns()) {
      prefetch_line(linear.norm.weight + column);
    }
  }

  // One warp does this beside the products.
  WAYRA_DEVICE void sum_squares(int chunks) const {
    const int token = min(lane_index() / 4, linear.tokens - 1);
    float squares = 0;
#pragma unroll 2
    for (int chunk = lane_index() % 4; chunk < chunks; chunk += 4) squares += input_chunk(chunk, token).squares;
    squares = lanes_sum<4>(squares);
    if (lane_index() % 4 == 0) shared_array<float>(0)[lane_index() / 4] = squares;
  }

 private:
  using Values = float4[2];  // a lane's part of a chunk

  struct Piece {
    int token, chunk;
    bool present;
  };

  // Each chunk of each token has a scale of its own, so no warp waits for another.
  static WAYRA_DEVICE void store_chunk(bool present, InputChunk& input, const Values& x, float squares) {
    const int lane = lane_index();
    float peak = 0;
    for (const float4 v : x) peak = fmaxf(fmaxf(peak, fmaxf(fabsf(v.x), fabsf(v.y))), fmaxf(fabsf(v.z), fabsf(v.w)));
    const HalfRange range(warp_peak(peak));
    const auto pair = [&](float low, float high) { return pack_halves(low * range.into, high * range.into); };
    const uint4 halves{pair(x[0].x, x[0].y), pair(x[0].z, x[0].w), pair(x[1].x, x[1].y), pair(x[1].z, x[1].w)};
    if (present) input.pieces[lane / 16 * 4 + lane % 4][lane / 4 % 4] = halves;
    if (present && lane == 0) input.scale = range.back, input.squares = squares;
  }

  // Has the loads of all `piece_at(i)` in flight together, and repeats only those that came too early.
  template <int kCount, class PieceAt>
  WAYRA_DEVICE void load_pieces(Values (&x)[kCount], const Source& source, PieceAt piece_at) const {
    const int columns = linear.columns();
    const float wanted = __uint_as_float(Relay::kNotYetSent);
    int places[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Piece piece = piece_at(i);
      const int column = piece.chunk * kChunkColumns + lane_index() * 8;
      places[i] = piece.token * columns + column;
      for (int j = 0; j < 2; ++j) x[i][j] = {piece.present && column + 4 * j < columns ? wanted : 0};
    }
    bool again = false;
#pragma unroll 1
    do {
#pragma unroll
      for (int i = 0; i < 2 * kCount; ++i) {
        look_if(is_missing(x[i / 2][i % 2].x), x[i / 2][i % 2], source.values + places[i / 2] + i % 2 * 4);
      }
      again = false;
#pragma unroll
      for (int i = 0; i < 2 * kCount; ++i) {
        if (source.relayed && is_missing(x[i / 2][i % 2])) x[i / 2][i % 2].x = wanted, again = true;
      }
    } while (__any_sync(kAllLanes, again));
  }

  template <int kBatch>
  WAYRA_DEVICE void convert_plain(const Source& source) const {
    const int warps = blockDim.x / kWarp;
    const int count = source.chunks * linear.tokens;
    for (int first = warp_index(); first < count; first += kBatch * warps) {
      Values x[kBatch];
      load_pieces(x, source, [&](int i) {
        const int index = first + i * warps;
        const int chunk = divide_by_tokens(index);
        return Piece{index - chunk * linear.tokens, source.first_chunk + chunk, index < count};
      });
#pragma unroll
      for (int i = 0; i < kBatch; i += 2) {
        if (first + i * warps >= count) break;
#pragma unroll
        for (int j = i; j < i + 2; ++j)
          store_chunk(first + j * warps < count, input_chunk(0, first + j * warps), x[j], 0);
      }
    }
  }

  // Stores input * norm weight, kTokens tokens of a chunk at a time. The norm's division waits for the epilogue.
  template <int kTokens>
  WAYRA_DEVICE void convert_normed(const Source& source) const {
    const int halved = kTokens > 1 && linear.tokens > kTokens ? 1 : 0;
    for (int item = warp_index(); item < source.chunks << halved; item += blockDim.x / kWarp) {
      const int chunk = item >> halved;
      const int token = (item & halved) * kTokens;
      Values weights;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int column = (source.first_chunk + chunk) * kChunkColumns + lane_index() * 8 + i * 4;
        weights[i] =
            column < linear.columns() ? *reinterpret_cast<const float4*>(linear.norm.weight + column) : float4{};
      }
      Values x[kTokens];
      load_pieces(x, source,
                  [&](int i) { return Piece{token + i, source.first_chunk + chunk, token + i < linear.tokens}; });
#pragma unroll
      for (int i = 0; i < kTokens; ++i) {
        float squares = 0;
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          float4& v = x[i][j];
          squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
          v = {v.x * weights[j].x, v.y * weights[j].y, v.z * weights[j].z, v.w * weights[j].w};
        }
        store_chunk(token + i < linear.tokens, input_chunk(chunk, token + i), x[i], lanes_sum(squares));
      }
    }
  }
};

}  // namespace wayra::cuda
