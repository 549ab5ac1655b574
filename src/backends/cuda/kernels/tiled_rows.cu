// GetRows on a tiled matrix. It multiplies in f32, so its rows are exactly the file's.

#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/weight_layout.cuh"

namespace wayra::cuda {
namespace {

constexpr int kHalfRun = kRun / 2;

WAYRA_DEVICE float pick(half2 pair, int index) { return index == 0 ? __low2float(pair) : __high2float(pair); }

WAYRA_DEVICE void read_half_run(HalfLayout /*layout*/, const std::byte* slice, const std::byte* /*header*/, int half,
                                int lane, int side, float (&values)[kHalfRun]) {
  const HalfLayout::Codes codes = HalfLayout::codes(slice, half, lane);
#pragma unroll
  for (int i = 0; i < kHalfRun; ++i) {
    values[i] = pick(as_half2(side == 0 ? codes.words[i / 2 * 2] : codes.words[i / 2 * 2 + 1]), i % 2);
  }
}

template <int kBits, int kZero, int kGroup, bool kTwoLevel, bool kOffset>
WAYRA_DEVICE void read_half_run(AffineLayout<kBits, kZero, kGroup, kTwoLevel, kOffset> layout, const std::byte* slice,
                                const std::byte* header, int half, int lane, int side, float (&values)[kHalfRun]) {
  const auto factors = layout.factors(slice, header, lane);
  const auto codes = layout.codes(slice, half, lane);
  const half2 sub_scale = half == 0 ? factors.sub_scale[0] : factors.sub_scale[layout.kGroups - 1];
  const float step = pick(factors.scale, side) * pick(sub_scale, side);
  const float base = kOffset ? pick(factors.offset, side) * pick(factors.sub_offset, side) : 0;
#pragma unroll
  for (int i = 0; i < kHalfRun; ++i) {
    values[i] = step * (pick(layout.code_pair(codes, i / 2, side), i % 2) - kZero * layout.unit(side)) + base;
  }
}

// A block takes a row, and each of its threads half a run at a time.
struct TiledRows : KernelDefaults {
  TiledMatrix table;
  const int32_t* ids;
  int64_t id_stride;
  float* output;
  int64_t column_stride, row_stride;

  WAYRA_DEVICE void run() const {
    const int row = ids[blockIdx.x * id_stride];
    const bool present = row >= 0 && row < table.rows;
    const float scale = present ? table.row_scales[row] : 0;
    for (int first = threadIdx.x * kHalfRun; first < table.columns; first += kMaxThreads * kHalfRun) {
      float values[kHalfRun] = {};
      if (present) {
        const std::byte* chunk =
            table.data + row / kTileRows * table.tile_bytes() + first / kChunkColumns * table.chunk_bytes();
        visit_layout(table.type, [&](auto layout) {
          using Layout = decltype(layout);
          read_half_run(layout, chunk + slice_offset<Layout>(first / kSliceColumns), chunk + Layout::kSliceBytes,
                        first / kHalfRun % 2, row % kTileRows / 2 * 4 + first / kRun % 4, row % 2, values);
        });
      }
#pragma unroll
      for (int i = 0; i < kHalfRun; ++i) {
        if (first + i < table.columns)
          output[blockIdx.x * row_stride + (first + i) * column_stride] = values[i] * scale;
      }
    }
  }
};

}  // namespace

Launch get_tiled_rows(const Gpu& gpu, const TiledMatrix& table, const Operand& ids, const Operand& output) {
  const TiledRows kernel{
      {}, table, ids.data<int32_t>(), ids.strides[0], output.data<float>(), output.strides[0], output.strides[1]};
  return make_launch(gpu, kernel, static_cast<unsigned>(ids.shape[0]));
}

}  // namespace wayra::cuda
