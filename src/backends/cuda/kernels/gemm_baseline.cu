// The matrix-matrix kernel for GPUs without wgmma. No two warps share a weight, so weights go straight to registers;
// activations pass through two stages of shared memory.

#include "backends/cuda/kernels/gemm_tile.cuh"

namespace wayra::cuda {
namespace {

// With kAll it holds the layouts of every format.
template <int kTokens, bool kAll>
struct BaselineGemm : GemmWork {
  static constexpr int kBlocksPerMultiprocessor = 2;
  static constexpr Release kRelease = Release::after_wait;
  static constexpr int kInputBytes = kTokens * kSliceColumns * 2;

  WAYRA_DEVICE std::byte* inputs_of(int slice) const { return shared_memory() + slice % 2 * kInputBytes; }

  WAYRA_DEVICE void fetch_inputs(const GemmItem& item, int slice) const {
    const std::byte* from = input_address(item, slice);
#pragma unroll
    for (int i = 0; i < kInputBytes; i += kMaxThreads * 16) {
      copy_piece(shared_address(inputs_of(slice)) + i + threadIdx.x * 16, from + i + threadIdx.x * 16);
    }
    commit_pieces();
  }

  template <class Layout>
  WAYRA_DEVICE void multiply_half(const typename Layout::Codes (&codes)[2], const typename Layout::Scales (&scales)[2],
                                  int half, const std::byte* inputs, float (&sums)[2][kTokens / 2]) const {
    const int lane = lane_index();
#pragma unroll
    for (int step = 0; step < kHalfSteps; ++step) {
      uint32_t a[2][4];
      for (int side = 0; side < 2; ++side) Layout::decode(codes[side], scales[side], half, step, a[side]);
#pragma unroll
      for (int token = 0; token < kTokens; token += 16) {
        uint32_t b[4];
        load_matrices(b, inputs + swizzled(kTokens, token + lane / 16 * 8 + lane % 8,
                                           2 * (half * kHalfSteps + step) + lane / 8 % 2));
#pragma unroll
        for (int i = 0; i < 4; ++i) mma(&sums[i % 2][token / 2 + i / 2 * 4], a[i % 2], b[i / 2 * 2], b[i / 2 * 2 + 1]);
      }
    }
  }

  template <class Layout>
  WAYRA_DEVICE void multiply(const GemmItem& item, float (&sums)[2][kTokens / 2]) const {
    constexpr int kChunkBytes = 2 * Layout::kSliceBytes + Layout::kHeaderBytes;
    const int lane = lane_index();
    const std::byte* tiles[2] = {tile_address(item, 0), tile_address(item, 1)};
    const std::byte* codebook = linear.projections[item.projections[0]].matrix.codebook;
#pragma unroll 1
    for (int slice = item.first_slice; slice < item.end_slice; ++slice) {
      const int header = slice / 2 * kChunkBytes + Layout::kSliceBytes;
      const int own = slice / 2 * kChunkBytes + slice_offset<Layout>(slice);
      if (slice + 2 < item.end_slice && lane * 128 < kChunkBytes / 2 + Layout::kHeaderBytes) {
        for (const std::byte* tile : tiles) prefetch_line(tile + own + kChunkBytes + lane * 128);
      }
      const typename Layout::Scales scales[2] = {Layout::scales(tiles[0] + own, tiles[0] + header, lane),
                                                 Layout::scales(tiles[1] + own, tiles[1] + header, lane)};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const typename Layout::Codes codes[2] = {Layout::codes(tiles[0] + own, half, lane, codebook),
                                                 Layout::codes(tiles[1] + own, half, lane, codebook)};
        if (half == 0) {
          await_pieces<0>();
          __syncthreads();
          if (slice + 1 < item.end_slice) fetch_inputs(item, slice + 1);
        }
        multiply_half<Layout>(codes, scales, half, inputs_of(slice), sums);
      }
    }
  }

  WAYRA_DEVICE void run() const {
    if (!exists(blockIdx.x)) return;
    const GemmItem own = item(blockIdx.x, warp_index());
    float sums[2][kTokens / 2] = {};
    fetch_inputs(own, own.first_slice);
    visit_layout<kAll>(linear.projections[own.projections[0]].matrix.type,
                       [&](auto layout) { multiply<decltype(layout)>(own, sums); });
    store<kTokens>(own, sums);
  }
};

template <int kTokens, bool kAll = false>
Launch launch_with(const Gpu& gpu, const GemmWork& work) {
  const BaselineGemm<kTokens, kAll> kernel{work};
  return make_launch(gpu, kernel, kernel.items(), kernel.kMaxThreads, 2 * kernel.kInputBytes);
}

}  // namespace

Launch baseline_gemm(const Gpu& gpu, const GemmArguments& arguments) {
  const GemmWork work(arguments);
  if (!work.linear.has_common_formats()) return launch_with<64, true>(gpu, work);
  return work.input.tile_tokens == 16 ? launch_with<16>(gpu, work) : launch_with<64>(gpu, work);
}

}  // namespace wayra::cuda
