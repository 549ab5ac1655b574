// step::Linear for up to eight tokens, in one kernel whose speed is that of memory.
//
// A block owns whole tiles, or, where the input would crowd its shared memory, a part of their columns. Its warps
// divide those chunks. Each streams its share through a ring of its own in shared memory, and fills that ring before
// the kernel's wait. A block takes about half of a multiprocessor, so the next kernel can do the same beside it.

#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/mailbox.cuh"
#include "backends/cuda/kernels/weight_layout.cuh"
#include "backends/cuda/matvec.h"

namespace wayra::cuda {
namespace {

// What a block computes. Its chunks are numbered tile by tile.
struct Block {
  int projection, first_tile, tiles;
  int part, first_chunk, chunks;  // of each tile
  int warps, chunks_per_warp;     // for each projection
};

// A warp's way through the weights.
struct Walk {
  const std::byte* address;
  int left;  // chunks before it moves to the next tile

  WAYRA_DEVICE void advance(int chunk_bytes, int chunks_in_part, int chunks_in_tile) {
    address += chunk_bytes;
    if (--left > 0) return;
    address += (chunks_in_tile - chunks_in_part) * chunk_bytes;
    left = chunks_in_part;
  }
};

struct Stream {
  int count, chunk, entry;  // how many chunks; where the first lies in its tile; where its sums go
  Walk fetch;
  int ring, depth;
};

// One value that the block writes. Each thread finds its first before the products, to keep the kernel's tail short.
struct Output {
  int token;        // -1 past the block's last value
  int place;        // in the step's output
  int sums, warps;  // where its first warp leaves a sum, and how many do
  float scale[2], bias[2];
};

struct Prepared {
  Block block;
  Stream stream;
  Output output;
};

template <bool kBulk>
struct Matvec : KernelDefaults, MatvecPlan {
  static constexpr int kMaxThreads = 1024;  // for the 64 registers that plan_matvec counts on
  static constexpr Release kRelease = Release::by_kernel;

  float4* mailboxes;

  template <class T>
  static WAYRA_DEVICE T* shared_array(int start) {
    return reinterpret_cast<T*>(shared_memory() + start);
  }

  // Warps that share a tile each leave a sum, and no two have the same tile + warp.
  WAYRA_DEVICE int tile_sums(int tile_plus_warp, int token) const {
    return (tile_plus_warp * linear.tokens + token) * kTileRows;
  }

  WAYRA_DEVICE InputChunk& input_chunk(int chunk, int token) const {
    return shared_array<InputChunk>(inputs_start)[chunk * linear.tokens + token];
  }

  WAYRA_DEVICE Block find_block() const {
    const int group = blockIdx.x / parts;
    Block block{.projection = (group >= shares[1].first_group) + (group >= shares[2].first_group)};
    const Share& share = shares[block.projection];
    const TiledMatrix& matrix = linear.projections[block.projection].matrix;
    block.first_tile = (group - share.first_group) * tiles;
    block.tiles = min(tiles, matrix.tiles() - block.first_tile);
    block.part = blockIdx.x % parts;
    block.first_chunk = block.part * part_chunks;
    block.chunks = min(part_chunks, matrix.chunks() - block.first_chunk);
    block.warps = share.warps;
    block.chunks_per_warp = ceil_div(block.tiles * block.chunks, share.warps);
    return block;
  }

  // A slot of a ring is a chunk, then its barrier.
  static WAYRA_DEVICE void fetch_chunk(std::byte* slot, const std::byte* source, int chunk_bytes) {
    if (!elect_one()) return;
    auto& barrier = at<CopyBarrier>(slot + chunk_bytes);
    barrier.expect(chunk_bytes);
    barrier.copy(slot, source, chunk_bytes, CachePolicy::read_once);
  }

  WAYRA_DEVICE Stream start_stream(const Block& block, int warp) const {
    const int side = warp >= block.warps;
    const int first = (warp - side * block.warps) * block.chunks_per_warp;
    const int count = min(block.chunks_per_warp, block.tiles * block.chunks - first);
    if (warp >= block.warps * (linear.gated() ? 2 : 1) || count <= 0) return {};

    const TiledMatrix& matrix = linear.projections[block.projection + side].matrix;
    const int chunk_bytes = matrix.chunk_bytes();
    const int tile = first / block.chunks;
    const int chunk = first % block.chunks;
    const int depth = shares[block.projection].depth;
    Stream stream{.count = count,
                  .chunk = chunk,
                  .entry = side * block.tiles + tile + warp,
                  .fetch = {matrix.data + (block.first_tile + tile) * matrix.tile_bytes() +
                                (block.first_chunk + chunk) * chunk_bytes,
                            block.chunks - chunk},
                  .ring = rings_start + warp * depth * (chunk_bytes + kBarrierBytes),
                  .depth = depth};
    if constexpr (kBulk) {
      const auto slot = [&](int i) { return shared_memory() + stream.ring + i * (chunk_bytes + kBarrierBytes); };
      if (lane_index() < depth) at<CopyBarrier>(slot(lane_index()) + chunk_bytes).init(1);
      __syncwarp();
#pragma unroll 1
      for (int i = 0; i < min(depth, count); ++i) {
        // One chunk at a time is enough to keep memory busy. More would only delay the running kernel's reads.
        if (i >= 1) at<CopyBarrier>(slot(i - 1) + chunk_bytes).wait(0);
        fetch_chunk(slot(i), stream.fetch.address, chunk_bytes);
        stream.fetch.advance(chunk_bytes, block.chunks, matrix.chunks());
      }
      Walk ahead = stream.fetch;
#pragma unroll 1
      for (int i = depth; i < min(depth + cached_chunks, count); ++i) {
        if (elect_one()) prefetch_bulk(ahead.address, chunk_bytes, CachePolicy::read_once);
        ahead.advance(chunk_bytes, block.chunks, matrix.chunks());
      }
    }
    return stream;
  }

  // Adjacent indices are adjacent rows of a token.
  WAYRA_DEVICE Output locate_output(const Block& block, int index) const {
    const int first_row = block.first_tile * kTileRows;
    const int height = linear.projections[block.projection].matrix.rows;
    const int rows = min(block.tiles * kTileRows, height - first_row);
    if (index >= rows * linear.tokens) return {.token = -1};
    const int token = index / rows;
    const int row = index % rows;
    const int tile = row / kTileRows;
    const int first_warp = tile * block.chunks / block.chunks_per_warp;
    Output output{.token = token,
                  .place = token * height + first_row + row,
                  .sums = tile_sums(tile + first_warp, token) + row % kTileRows,
                  .warps = ((tile + 1) * block.chunks - 1) / block.chunks_per_warp - first_warp + 1};
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      if (side == 1 && !linear.gated()) break;
      const LinearArguments::Projection& projection = linear.projections[block.projection + side];
      output.scale[side] = projection.matrix.row_scales[first_row + row];
      output.bias[side] = value_or(projection.bias, first_row + row);
    }
    return output;
  }

  WAYRA_DEVICE Prepared prepare() const {
    const Block block = find_block();
    const Stream stream = start_stream(block, warp_index());
    const int column = block.first_chunk * kChunkColumns + threadIdx.x * kWarp;
    if (linear.norm.weight != nullptr && threadIdx.x * kWarp < block.chunks * kChunkColumns &&
        column < linear.columns()) {
      prefetch_line(linear.norm.weight + column);
    }
    return {block, stream, locate_output(block, threadIdx.x)};
  }

  // Each chunk of each token has a scale of its own, so no warp waits for another.
  WAYRA_DEVICE void convert_chunk(int token, int chunk, float4 (&x)[2], const float4 (&weights)[2], bool normed) const {
    const int lane = lane_index();
    float squares = 0;
    float peak = 0;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float4& v = x[i];
      if (normed) {
        squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
        v = {v.x * weights[i].x, v.y * weights[i].y, v.z * weights[i].z, v.w * weights[i].w};
      }
      peak = fmaxf(fmaxf(peak, fmaxf(fabsf(v.x), fabsf(v.y))), fmaxf(fabsf(v.z), fabsf(v.w)));
    }
    const HalfRange range(warp_peak(peak));
    const auto pair = [&](float low, float high) { return pack_halves(low * range.into, high * range.into); };
    InputChunk& input = input_chunk(chunk, token);
    input.pieces[lane / 16 * 4 + lane % 4][lane / 4 % 4] = {pair(x[0].x, x[0].y), pair(x[0].z, x[0].w),
                                                            pair(x[1].x, x[1].y), pair(x[1].z, x[1].w)};
    if (normed) squares = lanes_sum(squares);
    if (lane == 0) input.scale = range.back, input.squares = squares;
  }

  static WAYRA_DEVICE void load_chunk(float4 (&to)[2], const float* row, int chunk, int columns) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int column = chunk * kChunkColumns + lane_index() * 8 + i * 4;
      to[i] = column < columns ? *reinterpret_cast<const float4*>(row + column) : float4{};
    }
  }

  // Writes input * norm weight to shared memory; the norm's division waits for the epilogue. A warp has the loads of
  // kTokens tokens and kChunks chunks in flight together.
  template <bool kNormed, int kTokens, int kChunks>
  WAYRA_DEVICE void convert_inputs(const Block& block, int warp) const {
    const int columns = linear.columns();
    const int warps = blockDim.x / kWarp;
    for (int token = 0; token < linear.tokens; token += kTokens) {
      for (int chunk = warp; chunk < block.chunks; chunk += kChunks * warps) {
        float4 x[kChunks][kTokens][2];
        float4 weights[kChunks][2];
#pragma unroll
        for (int j = 0; j < kChunks; ++j) {
          const int own = block.first_chunk + min(chunk + j * warps, block.chunks - 1);
          if (kNormed) load_chunk(weights[j], linear.norm.weight, own, columns);
#pragma unroll
          for (int i = 0; i < kTokens; ++i) {
            const bool wanted = token + i < linear.tokens && chunk + j * warps < block.chunks;
            load_chunk(x[j][i], linear.input + (token + i) * columns, own, wanted ? columns : 0);
          }
        }
#pragma unroll
        for (int j = 0; j < kChunks; ++j) {
#pragma unroll
          for (int i = 0; i < kTokens; ++i) {
            if (token + i < linear.tokens && chunk + j * warps < block.chunks) {
              convert_chunk(token + i, chunk + j * warps, x[j][i], weights[j], kNormed);
            }
          }
        }
      }
    }
  }

  // `inputs` is this lane's run of its token, and `scale` the scales of the two tokens whose products it gets.
  template <class Layout>
  static WAYRA_DEVICE void multiply_chunk(const std::byte* weights, int lane, bool has_token, const std::byte* inputs,
                                          float2 scale, uint4 (&pieces)[2], float (&sums)[4]) {
    float products[2][4] = {};
#pragma unroll
    for (int slice = 0; slice < 2; ++slice) {
      const std::byte* own = weights + slice_offset<Layout>(slice);
      const auto scales = Layout::scales(own, weights + Layout::kSliceBytes, lane);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto codes = Layout::codes(own, half, lane);
#pragma unroll
        for (int step = 0; step < kHalfSteps; step += 2) {
          // The products of lanes without a token are never read.
          uint4& b = pieces[step / 2];
          load_shared_if(has_token, b, inputs + (slice * 4 + half * 2 + step / 2) * sizeof(InputChunk::pieces[0]));
          uint32_t a[2][4];
          for (int i = 0; i < 2; ++i) Layout::decode(codes, scales, half, step + i, a[i]);
          mma(products[0], a[0], b.x, b.y);
          mma(products[1], a[1], b.z, b.w);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += (products[0][i] + products[1][i]) * (i % 2 == 0 ? scale.x : scale.y);
  }

  template <class Layout>
  WAYRA_DEVICE void multiply(int chunks, Stream stream, int warp) const {
    constexpr int kChunkBytes = 2 * Layout::kSliceBytes + Layout::kHeaderBytes;
    const int lane = opaque(lane_index());
    const int chunks_in_tile = linear.projections[0].matrix.chunks();
    const int input_stride = linear.tokens * sizeof(InputChunk);
    const int own_run = opaque(lane / 4 * sizeof(InputChunk) + lane % 4 * sizeof(uint4));
    int own_scales[2];
    for (int i = 0; i < 2; ++i)
      own_scales[i] =
          opaque(min(lane % 4 * 2 + i, linear.tokens - 1) * sizeof(InputChunk) + offsetof(InputChunk, scale));
    // The next kernel's fetches then queue up right behind this one's last.
    const int release_at = warp == 0 ? min(release_lead, stream.count) : 0;
    const int ring_end = stream.ring + stream.depth * (kChunkBytes + kBarrierBytes);
    int slot = stream.ring;
    int parity = 0;
    uint4 pieces[2] = {};
#pragma unroll 1
    for (int left = stream.count; left > 0; stream.chunk = 0, ++stream.entry) {
      const std::byte* inputs = shared_memory() + inputs_start + stream.chunk * input_stride;
      float sums[4] = {};
#pragma unroll 1
      for (const int end = max(0, left - (chunks - stream.chunk)); left > end; --left, inputs += input_stride) {
        const float2 scale{at<float>(inputs + own_scales[0]), at<float>(inputs + own_scales[1])};
        const std::byte* weights = stream.fetch.address;
        if constexpr (kBulk) {
          if (left == release_at) release_next_kernel();
          weights = shared_memory() + slot;
          at<CopyBarrier>(shared_memory() + slot + kChunkBytes).wait(parity);
        } else {
          stream.fetch.advance(kChunkBytes, chunks, chunks_in_tile);
          if (left > 1 && lane * 128 < kChunkBytes) prefetch_line(stream.fetch.address + lane * 128);
        }
        multiply_chunk<Layout>(weights, lane, own_run < input_stride, inputs + own_run, scale, pieces, sums);
        if constexpr (kBulk) {
          if (left > stream.depth) {
            __syncwarp();
            fetch_chunk(shared_memory() + slot, stream.fetch.address, kChunkBytes);
            stream.fetch.advance(kChunkBytes, chunks, chunks_in_tile);
          }
          slot += kChunkBytes + kBarrierBytes;
          if (slot == ring_end) slot = stream.ring, parity ^= 1;
        }
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int token = lane % 4 * 2 + i;
        if (token < linear.tokens)
          shared_array<float2>(kSumsStart)[tile_sums(stream.entry, token) / 2 + lane / 4] = {sums[i], sums[i + 2]};
      }
    }
  }

  // The last warp does this beside the products.
  WAYRA_DEVICE void sum_squares(const Block& block) const {
    const int token = min(lane_index() / 4, linear.tokens - 1);
    float squares = 0;
    for (int chunk = lane_index() % 4; chunk < block.chunks; chunk += 4) squares += input_chunk(chunk, token).squares;
    squares = lanes_sum<4>(squares);
    if (lane_index() % 4 == 0) shared_array<float>(0)[lane_index() / 4] = squares;
  }

  WAYRA_DEVICE float load_residual(const Output& output) const {
    return output.token < 0 ? 0 : value_or(linear.residual, output.place);
  }

  WAYRA_DEVICE void write_output(const Block& block, const Output& output, int index, float residual) const {
    float sums[2] = {};
    float squares = shared_array<float>(0)[output.token];
    const float* first = shared_array<float>(kSumsStart) + output.sums;
    const float* second = first + (linear.gated() ? tile_sums(block.tiles + block.warps, 0) : 0);
#pragma unroll 2
    for (int i = 0; i < tile_sums(output.warps, 0); i += tile_sums(1, 0)) sums[0] += first[i], sums[1] += second[i];
    if (parts > 1) {
      float4* mailbox = mailboxes + blockIdx.x * block_outputs + index;
      if (block.part + 1 < parts) return post(mailbox, {sums[0], sums[1], squares, 1});
      collect<4>(mailbox - block.part * block_outputs, block.part, block_outputs,
                 [&](float4 part) { sums[0] += part.x, sums[1] += part.y, squares += part.z; });
    }
    const float norm =
        linear.norm.weight == nullptr ? 1 : rsqrtf(__fdividef(squares, linear.columns()) + linear.norm.epsilon);
    for (int side = 0; side < 2; ++side) sums[side] = sums[side] * output.scale[side] * norm + output.bias[side];
    linear.projections[block.projection].output[output.place] = combine(linear, sums[0], sums[1], residual);
  }

  WAYRA_DEVICE void run(const Prepared& prepared) const {
    const Block& block = prepared.block;
    const int warp = warp_index();
    const bool normed = linear.norm.weight != nullptr;
    Output output = prepared.output;
    float residual = load_residual(output);
    if (normed && linear.tokens == 1) {
      convert_inputs<true, 1, 1>(block, warp);
    } else if (normed) {
      convert_inputs<true, 4, 1>(block, warp);
    } else if (linear.tokens == 1) {
      convert_inputs<false, 1, 5>(block, warp);
    } else {
      convert_inputs<false, 4, 1>(block, warp);
    }

    __syncthreads();
    if (normed && (warp + 1) * kWarp == blockDim.x) sum_squares(block);
    if (prepared.stream.count > 0) {
      visit_layout(linear.projections[block.projection].matrix.type,
                   [&](auto layout) { multiply<decltype(layout)>(block.chunks, prepared.stream, warp); });
    }
    __syncthreads();
    for (int index = threadIdx.x; output.token >= 0;) {
      write_output(block, output, index, residual);
      output = locate_output(block, index += blockDim.x);
      residual = load_residual(output);
    }
  }
};

}  // namespace

Launch matvec(const Gpu& gpu, const MatvecPlan& plan, std::byte* mailboxes) {
  const auto launch = [&](auto kernel) {
    return make_launch(gpu, kernel, plan.blocks, plan.warps * kWarp, plan.shared_bytes);
  };
  auto* letters = reinterpret_cast<float4*>(mailboxes);
  return gpu.bulk_copies ? launch(Matvec<true>{{}, plan, letters}) : launch(Matvec<false>{{}, plan, letters});
}

}  // namespace wayra::cuda
