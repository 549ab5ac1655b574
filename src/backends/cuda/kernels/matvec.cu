// step::Linear for up to eight tokens, in one kernel whose speed is that of memory.
//
// A block owns whole tiles, or, where the input would crowd its shared memory, a part of their columns. Its warps
// divide those chunks. Each streams its share through a ring of its own in shared memory, and fills that ring before
// the kernel's wait. A block takes about half of a multiprocessor, so the next kernel can do the same beside it, and
// the one after takes the block's place as it ends.

#include "backends/cuda/kernels/matvec_output.cuh"
#include "backends/cuda/kernels/weight_layout.cuh"

namespace wayra::cuda {
namespace {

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
  Walk fetch;
  int count, chunk, entry;  // how many chunks; where the first lies in its tile; where its sums go
  int ring, depth, chunk_bytes;
  int tile_chunks, type;
};

// With kAll it holds the layouts of every format.
template <bool kBulk, bool kAll>
struct Matvec : MatvecOutput {
  static constexpr int kMaxThreads = 1024;  // for the 64 registers that plan_matvec counts on

  // A slot of a ring is a chunk, then its barrier.
  static WAYRA_DEVICE void fetch_chunk(std::byte* slot, const std::byte* source, int chunk_bytes) {
    if (!elect_one()) return;
    auto& barrier = at<CopyBarrier>(slot + chunk_bytes);
    barrier.expect(chunk_bytes);
    barrier.copy(slot, source, chunk_bytes, CachePolicy::read_once);
  }

  WAYRA_DEVICE Stream plan_stream(const Block& block, int expert, int warp) const {
    if (warp >= block.warps * (linear.gated() ? 2 : 1)) return {};
    const int side = warp >= block.warps;
    const int first = uniform(block.start_of(warp - side * block.warps));
    const int count = uniform(block.start_of(warp + 1 - side * block.warps)) - first;

    const TiledMatrix& matrix = linear.projections[block.projection + side].matrix;
    const int chunk_bytes = matrix.chunk_bytes();
    const int tile = uniform(small_quotient(first, block.chunks));
    const int chunk = first - tile * block.chunks;
    const int depth = shares[block.projection].depth;

    const int first_tile = expert * matrix.tiles() + block.first_tile;
    Stream stream{
        .fetch = {matrix.data + (first_tile + tile) * matrix.tile_bytes() + (block.first_chunk + chunk) * chunk_bytes,
                  block.chunks - chunk},
        .count = count,
        .chunk = chunk,
        .entry = side * block.tiles + tile + warp,
        .ring = rings_start + warp * depth * (chunk_bytes + kBarrierBytes),
        .depth = depth,
        .chunk_bytes = chunk_bytes,
        .tile_chunks = block.chunks,
        .type = static_cast<int>(matrix.type)};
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

  static WAYRA_DEVICE bool is_last_warp() { return (warp_index() + 1) * kWarp == blockDim.x; }

  // What a warp keeps in shared memory between the phases. In registers it would spill.
  struct Kept {
    Stream stream;
    Source source;
  };

  static WAYRA_DEVICE Kept& kept() {
    static_assert(sizeof(Kept) <= kWarpBytes);
    return shared_array<Kept>(kWarpsStart)[warp_index()];
  }

  // One warp chooses: together, they would wait for each other's instructions. The others convert an input that is
  // there by then, since it would not get through once the weights are on their way.
  WAYRA_DEVICE Expert find_expert(const Block& block, const Relay& relay) const {
    if (slots.count == 0) return {0, 1};
    Expert& result = *shared_array<Expert>(0);
    if (is_last_warp()) {
      choose_expert(relay, result);
    } else {
      synchronize_warps();
    }
    if (slots.is_first) convert_input<true>(find_source(block, relay));
    __syncthreads();
    if (slots.pause != 0 && relay.logits_shift != 0) __nanosleep(slots.pause);
    return result;
  }

  WAYRA_DEVICE std::nullptr_t prepare(const Overlap& overlap) const {
    const Block block = find_block();
    prefetch_norm(block);

    const Expert expert = find_expert(block, overlap.relay);

    Stream stream = plan_stream(block, uniform(expert.index), warp_index());
    const int first_slots = slots.count == 0 ? 1 : stream.depth;
    fill_slots(block, stream, 0, first_slots);
    if constexpr (kAll) copy_codebook(linear.projections[block.projection].matrix, shared_memory() + codebook_start);
    describe_rows(block, expert.index);
    const float weight = expert.weight * value_or(slots.router.factors, expert.index, 1);
    if (threadIdx.x == 0) describe_target(block, weight, overlap.relay);
    // A burst of all the slots would hold up the last reads of the kernel before.
    if (kBulk && min(stream.count, stream.depth) > first_slots) {
      at<CopyBarrier>(ring_slot(stream, 0) + stream.chunk_bytes).wait(0);
      fill_slots(block, stream, first_slots, stream.depth);
    }
    if (Kept& own = kept(); lane_index() == 0) own = {stream, find_source(block, overlap.relay)};
    __syncwarp();
    return nullptr;
  }

  WAYRA_DEVICE void receive(std::nullptr_t /*state*/, const Relay& /*relay*/) const {
    if (!slots.is_first) convert_input(kept().source);
    __syncthreads();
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
  WAYRA_DEVICE void multiply(Stream stream) const {
    const int chunks = stream.tile_chunks;
    constexpr int kChunkBytes = 2 * Layout::kSliceBytes + Layout::kHeaderBytes;
    const int lane = opaque(lane_index());
    const int chunks_in_tile = linear.projections[0].matrix.chunks();
    const int input_stride = linear.tokens * sizeof(InputChunk);
    const int own_run = opaque(lane / 4 * sizeof(InputChunk) + lane % 4 * sizeof(uint4));
    int own_scales[2];
    for (int i = 0; i < 2; ++i)
      own_scales[i] =
          opaque(min(lane % 4 * 2 + i, linear.tokens - 1) * sizeof(InputChunk) + offsetof(InputChunk, scale));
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

  WAYRA_DEVICE void run(std::nullptr_t /*state*/, const Relay& relay) const {
    // In a short product, the last warp has nothing to multiply.
    if (is_last_warp()) {
      fetch_residuals();
      if (linear.norm.weight != nullptr) sum_squares(kept().source.chunks);
    }
    if (const Stream stream = load_uniform(kept().stream); (kCompiledWithBulkCopies || !kBulk) && stream.count > 0) {
      visit_layout<kAll>(static_cast<Type>(stream.type), [&](auto layout) { multiply<decltype(layout)>(stream); });
    }
    await_pieces<0>();
    wait_for_kernel_before();
    __syncthreads();
    if (output_rows == 1) {
      write_outputs<1>(relay);
    } else {
      write_outputs<4>(relay);
    }
  }
};

template <bool kBulk, bool kAll>
Launch launch_with(const Gpu& gpu, const MatvecPlan& plan, std::byte* mailboxes) {
  const Matvec<kBulk, kAll> kernel{{{{{}, plan}}, reinterpret_cast<float4*>(mailboxes)}};
  return make_launch(gpu, kernel, dim3(plan.parts, plan.groups, plan.layers), plan.warps * kWarp, plan.shared_bytes);
}

}  // namespace

Launch matvec(const Gpu& gpu, const MatvecPlan& plan, std::byte* mailboxes) {
  const bool common = plan.linear.has_common_formats();
  const auto launcher = gpu.bulk_copies ? (common ? launch_with<true, false> : launch_with<true, true>)
                                        : (common ? launch_with<false, false> : launch_with<false, true>);
  Launch launch = launcher(gpu, plan, mailboxes);
  declare_traffic(launch.traffic, plan);
  return launch;
}

}  // namespace wayra::cuda
