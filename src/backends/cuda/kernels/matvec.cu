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

constexpr int kReleaseLead = 5;  // chunks before its last at which a warp lets the next kernel start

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
  int ring, depth, chunk_bytes;
};

struct Output {
  int token, row;  // the row counts from the block's first
  int place;       // in the step's output; -1 for none
};

struct Prepared {
  Block block;
  Stream stream;
};

// With kAll it holds the layouts of every format.
template <bool kBulk, bool kAll>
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

  WAYRA_DEVICE int divide_by_tokens(int small) const { return small * token_reciprocal >> 16; }

  WAYRA_DEVICE Block find_block() const {
    const int group = blockIdx.y;
    Block block{.projection = (group >= shares[1].first_group) + (group >= shares[2].first_group)};
    const Share& share = shares[block.projection];
    const TiledMatrix& matrix = linear.projections[block.projection].matrix;
    block.first_tile = (group - share.first_group) * tiles;
    block.tiles = min(tiles, matrix.tiles() - block.first_tile);
    block.part = blockIdx.x;
    block.first_chunk = block.part * part_chunks;
    block.chunks = min(part_chunks, matrix.chunks() - block.first_chunk);
    block.warps = share.warps;
    block.chunks_per_warp = share.chunks_per_warp;
    return block;
  }

  // A slot of a ring is a chunk, then its barrier.
  static WAYRA_DEVICE void fetch_chunk(std::byte* slot, const std::byte* source, int chunk_bytes) {
    if (!elect_one()) return;
    auto& barrier = at<CopyBarrier>(slot + chunk_bytes);
    barrier.expect(chunk_bytes);
    barrier.copy(slot, source, chunk_bytes, CachePolicy::read_once);
  }

  WAYRA_DEVICE Stream plan_stream(const Block& block, int warp) const {
    const int side = warp >= block.warps;
    const int first = (warp - side * block.warps) * block.chunks_per_warp;
    const int count = min(block.chunks_per_warp, block.tiles * block.chunks - first);
    if (warp >= block.warps * (linear.gated() ? 2 : 1) || count <= 0) return {};

    const TiledMatrix& matrix = linear.projections[block.projection + side].matrix;
    const int chunk_bytes = matrix.chunk_bytes();
    const int tile = __shfl_sync(kAllLanes, small_quotient(first, block.chunks), 0);
    const int chunk = first - tile * block.chunks;
    const int depth = shares[block.projection].depth;
    Stream stream{.count = count,
                  .chunk = chunk,
                  .entry = side * block.tiles + tile + warp,
                  .fetch = {matrix.data + (block.first_tile + tile) * matrix.tile_bytes() +
                                (block.first_chunk + chunk) * chunk_bytes,
                            block.chunks - chunk},
                  .ring = rings_start + warp * depth * (chunk_bytes + kBarrierBytes),
                  .depth = depth,
                  .chunk_bytes = chunk_bytes};
    if constexpr (kBulk) {
      if (lane_index() < depth) at<CopyBarrier>(ring_slot(stream, lane_index()) + chunk_bytes).init(1);
      __syncwarp();
    }
    return stream;
  }

  static WAYRA_DEVICE std::byte* ring_slot(const Stream& stream, int slot) {
    return shared_memory() + stream.ring + slot * (stream.chunk_bytes + kBarrierBytes);
  }

  WAYRA_DEVICE void fill_slots(const Block& block, Stream& stream, int first, int end) const {
#pragma unroll 1
    for (int i = first; kBulk && i < min(end, stream.count); ++i) {
      fetch_chunk(ring_slot(stream, i), stream.fetch.address, stream.chunk_bytes);
      stream.fetch.advance(stream.chunk_bytes, block.chunks, linear.projections[0].matrix.chunks());
    }
  }

  // Gathers what the outputs need besides their sums, to keep the kernel's tail short.
  WAYRA_DEVICE void describe_rows(const Block& block) const {
    const int height = linear.projections[block.projection].matrix.rows;
    const LinearArguments::Projection& first = linear.projections[block.projection];
    const LinearArguments::Projection& second = linear.projections[block.projection + linear.gated()];
    for (int i = threadIdx.x; i < block.tiles * kTileRows; i += blockDim.x) {
      const int row = min(block.first_tile * kTileRows + i, height - 1);
      shared_array<Row>(rows_start)[i] = {{first.matrix.row_scales[row], second.matrix.row_scales[row]},
                                          {value_or(first.bias, row), value_or(second.bias, row)}};
    }
    if (const int tile = threadIdx.x; tile < block.tiles) {
      const int first_warp = small_quotient(tile * block.chunks, block.chunks_per_warp);
      const int last_warp = small_quotient((tile + 1) * block.chunks - 1, block.chunks_per_warp);
      shared_array<int2>(kSpansStart)[tile] = {tile_sums(tile + first_warp, 0), tile_sums(tile + last_warp + 1, 0)};
    }
  }

  // Sixteen adjacent indices are a tile's rows for one token.
  WAYRA_DEVICE Output locate_output(const Block& block, int index) const {
    const int unit = index / kTileRows;
    const int tile = divide_by_tokens(unit);
    const int height = linear.projections[block.projection].matrix.rows;
    Output output{.token = unit - tile * linear.tokens, .row = tile * kTileRows + index % kTileRows};
    const int row = block.first_tile * kTileRows + output.row;
    output.place = tile < block.tiles && row < height ? output.token * height + row : -1;
    return output;
  }

  WAYRA_DEVICE Prepared prepare() const {
    const Block block = find_block();
    Stream stream = plan_stream(block, warp_index());
    fill_slots(block, stream, 0, 1);
    const int column = block.first_chunk * kChunkColumns + threadIdx.x * kWarp;
    if (linear.norm.weight != nullptr && threadIdx.x * kWarp < block.chunks * kChunkColumns &&
        column < linear.columns()) {
      prefetch_line(linear.norm.weight + column);
    }
    if constexpr (kAll) copy_codebook(linear.projections[block.projection].matrix, shared_memory() + codebook_start);
    describe_rows(block);
    // A burst of all the slots would hold up the last reads of the kernel before.
    if (kBulk && stream.count > 1) at<CopyBarrier>(ring_slot(stream, 0) + stream.chunk_bytes).wait(0);
    fill_slots(block, stream, 1, stream.depth);
    return {block, stream};
  }

  // Each chunk of each token has a scale of its own, so no warp waits for another.
  static WAYRA_DEVICE void store_chunk(InputChunk& input, const float4 (&x)[2], float squares) {
    const int lane = lane_index();
    float peak = 0;
    for (const float4 v : x) peak = fmaxf(fmaxf(peak, fmaxf(fabsf(v.x), fabsf(v.y))), fmaxf(fabsf(v.z), fabsf(v.w)));
    const HalfRange range(warp_peak(peak));
    const auto pair = [&](float low, float high) { return pack_halves(low * range.into, high * range.into); };

    input.pieces[lane / 16 * 4 + lane % 4][lane / 4 % 4] = {pair(x[0].x, x[0].y), pair(x[0].z, x[0].w),
                                                            pair(x[1].x, x[1].y), pair(x[1].z, x[1].w)};

    if (lane == 0) input.scale = range.back, input.squares = squares;
  }

  static WAYRA_DEVICE void load_chunk(float4 (&to)[2], const float* row, int chunk, int columns) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int column = chunk * kChunkColumns + lane_index() * 8 + i * 4;
      to[i] = column < columns ? *reinterpret_cast<const float4*>(row + column) : float4{};
    }
  }

  // Writes the input to shared memory. A warp has the loads of several chunks, of any tokens, in flight together.
  WAYRA_DEVICE void convert_inputs(const Block& block, int warp) const {
    constexpr int kBatch = 5;
    const int columns = linear.columns();
    const int warps = blockDim.x / kWarp;
    const int count = block.chunks * linear.tokens;
    for (int first = warp; first < count; first += kBatch * warps) {
      float4 x[kBatch][2];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int index = first + i * warps;
        const int chunk = divide_by_tokens(index);
        load_chunk(x[i], linear.input + (index - chunk * linear.tokens) * columns, block.first_chunk + chunk,
                   index < count ? columns : 0);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * warps < count) store_chunk(input_chunk(0, first + i * warps), x[i], 0);
      }
    }
  }

  // The same for input * norm weight, kTokens tokens of a chunk at a time. The norm's division waits for the epilogue.
  template <int kTokens>
  WAYRA_DEVICE void convert_normed_inputs(const Block& block, int warp) const {
    const int columns = linear.columns();
    for (int token = 0; token < linear.tokens; token += kTokens) {
      for (int chunk = warp; chunk < block.chunks; chunk += blockDim.x / kWarp) {
        float4 x[kTokens][2];
        float4 weights[2];
        load_chunk(weights, linear.norm.weight, block.first_chunk + chunk, columns);
#pragma unroll
        for (int i = 0; i < kTokens; ++i) {
          load_chunk(x[i], linear.input + (token + i) * columns, block.first_chunk + chunk,
                     token + i < linear.tokens ? columns : 0);
        }
#pragma unroll
        for (int i = 0; i < kTokens; ++i) {
          if (token + i >= linear.tokens) break;
          float squares = 0;
#pragma unroll
          for (int j = 0; j < 2; ++j) {
            float4& v = x[i][j];
            squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
            v = {v.x * weights[j].x, v.y * weights[j].y, v.z * weights[j].z, v.w * weights[j].w};
          }
          store_chunk(input_chunk(chunk, token + i), x[i], lanes_sum(squares));
        }
      }
    }
  }

  // `inputs` is this lane's run of its token, and `scale` the scales of the two tokens whose products it gets.
  template <class Layout>
  static WAYRA_DEVICE void multiply_chunk(const std::byte* weights, const std::byte* codebook, int lane, bool has_token,
                                          const std::byte* inputs, float2 scale, uint4 (&pieces)[2], float (&sums)[4]) {
    float products[2][4] = {};
#pragma unroll
    for (int slice = 0; slice < 2; ++slice) {
      const std::byte* own = weights + slice_offset<Layout>(slice);
      const auto scales = Layout::scales(own, weights + Layout::kSliceBytes, lane);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto codes = Layout::codes(own, half, lane, codebook);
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
    const int release_at = warp == 0 ? min(kReleaseLead, stream.count) : 0;
    const int ring_end = stream.ring + stream.depth * (kChunkBytes + kBarrierBytes);
    const std::byte* codebook = kAll ? uniform_shared(shared_memory() + codebook_start) : nullptr;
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
        multiply_chunk<Layout>(weights, codebook, lane, own_run < input_stride, inputs + own_run, scale, pieces, sums);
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
    return output.place >= 0 ? value_or(linear.residual, output.place) : 0;
  }

  WAYRA_DEVICE void write_output(const Block& block, const Output& output, int index, float residual) const {
    const Row row = shared_array<Row>(rows_start)[output.row];
    const int2 span = shared_array<int2>(kSpansStart)[output.row / kTileRows];
    const float* first = shared_array<float>(kSumsStart) + tile_sums(0, output.token) + output.row % kTileRows;
    const float* second = first + (linear.gated() ? tile_sums(block.tiles + block.warps, 0) : 0);
    float sums[2] = {};
    float squares = shared_array<float>(0)[output.token];
#pragma unroll 1
    for (int i = span.x; i < span.y; i += 4 * tile_sums(1, 0)) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int entry = i + tile_sums(j, 0);
        if (entry < span.y) sums[0] += first[entry], sums[1] += second[entry];
      }
    }
    if (parts > 1) {
      float4* mailbox = mailboxes + (blockIdx.y * parts + block.part) * block_outputs + index;
      if (block.part + 1 < parts) return post(mailbox, {sums[0], sums[1], squares, 1});
      collect<4>(mailbox - block.part * block_outputs, block.part, block_outputs,
                 [&](float4 part) { sums[0] += part.x, sums[1] += part.y, squares += part.z; });
    }
    const float norm = linear.norm.weight == nullptr ? 1 : rsqrtf(squares * inverse_columns + linear.norm.epsilon);
    for (int side = 0; side < 2; ++side) sums[side] = sums[side] * row.scales[side] * norm + row.biases[side];
    const float value = combine(linear, sums[0], sums[1], residual);
    linear.projections[block.projection].output[output.place] = value;
  }

  WAYRA_DEVICE void run(const Prepared& prepared) const {
    const Block& block = prepared.block;
    const int warp = warp_index();
    const bool normed = linear.norm.weight != nullptr;
    float residual = load_residual(locate_output(block, threadIdx.x));
    if (!normed) {
      convert_inputs(block, warp);
    } else if (linear.tokens == 1) {
      convert_normed_inputs<1>(block, warp);
    } else {
      convert_normed_inputs<4>(block, warp);
    }
    __syncthreads();
    if (normed && (warp + 1) * kWarp == blockDim.x) sum_squares(block);
    if ((kCompiledWithBulkCopies || !kBulk) && prepared.stream.count > 0) {
      visit_layout<kAll>(linear.projections[block.projection].matrix.type,
                         [&](auto layout) { multiply<decltype(layout)>(block.chunks, prepared.stream, warp); });
    }
    __syncthreads();
#pragma unroll 1
    for (int index = threadIdx.x; index < block_outputs; index += blockDim.x) {
      const Output output = locate_output(block, index);
      if (index != threadIdx.x) residual = load_residual(output);
      if (output.place >= 0) write_output(block, output, index, residual);
    }
  }
};

}  // namespace

Launch matvec(const Gpu& gpu, const MatvecPlan& plan, std::byte* mailboxes) {
  const auto launch = [&](auto kernel) {
    return make_launch(gpu, kernel, dim3(plan.parts, plan.groups), plan.warps * kWarp, plan.shared_bytes);
  };
  auto* letters = reinterpret_cast<float4*>(mailboxes);
  if (!plan.linear.has_common_formats()) {
    return gpu.bulk_copies ? launch(Matvec<true, true>{{}, plan, letters})
                           : launch(Matvec<false, true>{{}, plan, letters});
  }
  return gpu.bulk_copies ? launch(Matvec<true, false>{{}, plan, letters})
                         : launch(Matvec<false, false>{{}, plan, letters});
}

}  // namespace wayra::cuda
