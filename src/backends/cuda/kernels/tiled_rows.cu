// GetRows on a tiled matrix. It multiplies in f32, so its rows are exactly the file's.

#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/string_run.cuh"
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
template <bool kCommon>
struct TiledRows : KernelDefaults {
  TiledMatrix table;
  LaneString string;  // of a format that is not common
  const int32_t* ids;
  int64_t id_stride;
  float* output;
  int64_t column_stride, row_stride;

  WAYRA_DEVICE void read(int row, int first, float (&values)[kHalfRun]) const {
    const std::byte* chunk =
        table.data + row / kTileRows * table.tile_bytes() + first / kChunkColumns * table.chunk_bytes();
    const std::byte* slice = chunk + table.slice_start(first / kSliceColumns);
    const std::byte* header = chunk + table.slice_bytes;
    const int lane = row % kTileRows / 2 * 4 + first / kRun % 4;
    const float scale = table.row_scales[row];
    if constexpr (kCommon) {
      visit_layout(table.type, [&](auto layout) {
        read_half_run(layout, slice, header, first / kHalfRun % 2, lane, row % 2, values);
      });
      for (float& value : values) value *= scale;
    } else {
      const RunParts parts = stored_run(string, slice, header, lane, row % 2, scale);
#pragma unroll 1
      for (int i = 0; i < kHalfRun; ++i) values[i] = weight_of(string, table.codebook, parts, first % kRun + i);
    }
  }

  WAYRA_DEVICE void run() const {
    const int row = ids[blockIdx.x * id_stride];
    for (int first = threadIdx.x * kHalfRun; first < table.columns; first += kMaxThreads * kHalfRun) {
      float values[kHalfRun] = {};
      if (row >= 0 && row < table.rows) read(row, first, values);
#pragma unroll
      for (int i = 0; i < kHalfRun; ++i) {
        if (first + i < table.columns) output[blockIdx.x * row_stride + (first + i) * column_stride] = values[i];
      }
    }
  }
};

template <bool kCommon>
Launch launch_rows(const Gpu& gpu, const TiledMatrix& table, const Operand& ids, const Operand& output) {
  const TiledRows<kCommon> kernel{{},
                                  table,
                                  kCommon ? LaneString() : lane_string(table.type),
                                  ids.data<int32_t>(),
                                  ids.strides[0],
                                  output.data<float>(),
                                  output.strides[0],
                                  output.strides[1]};
  return make_launch(gpu, kernel, static_cast<unsigned>(ids.shape[0]));
}

}  // namespace

Launch get_tiled_rows(const Gpu& gpu, const TiledMatrix& table, const Operand& ids, const Operand& output) {
  return (is_common(table.type) ? launch_rows<true> : launch_rows<false>)(gpu, table, ids, output);
}

}  // namespace wayra::cuda
