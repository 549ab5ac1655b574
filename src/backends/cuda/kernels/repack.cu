// Turns rows in a file's format into tiles.

#include <cuda_bf16.h>

#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/string_run.cuh"
#include "backends/cuda/kernels/weight_layout.cuh"
#include "base/error.h"

namespace wayra::cuda {
namespace {

// A source reads one run of a file's row. Its runs past the matrix's edge are zeros.
template <class Element>
class FloatRun {
 public:
  using Layout = HalfLayout;

  WAYRA_DEVICE FloatRun(const std::byte* row, int first_column, int columns)
      : values_(reinterpret_cast<const Element*>(row) + first_column), count_(columns - first_column) {}

  static WAYRA_DEVICE float unit(int /*row*/) { return 1; }

  WAYRA_DEVICE RunMeasure measure() const {
    RunMeasure result{};
    for (int i = 0; i < kRun; ++i) {
      result.peak = fmaxf(result.peak, fabsf(value(i)));
      result.squares += value(i) * value(i);
    }
    return result;
  }

  static WAYRA_DEVICE void store(const FloatRun (&runs)[2], const float (&factors)[2], std::byte* slice,
                                 std::byte* /*header*/, int lane) {
#pragma unroll
    for (int word = 0; word < 2 * kRunPairs; ++word) {
      const FloatRun& run = runs[word % 2];
      const int first = word / 2 * 2;
      at<uint32_t>(slice + word_offset(word, lane)) =
          pack_halves(run.value(first) * factors[word % 2], run.value(first + 1) * factors[word % 2]);
    }
  }

 private:
  WAYRA_DEVICE float value(int i) const { return i < count_ ? static_cast<float>(values_[i]) : 0.F; }

  const Element* values_;
  int count_;
};

template <class Format>
class AffineRun {
 public:
  using Layout = LayoutOf<Format>;

  WAYRA_DEVICE AffineRun(const std::byte* row, int first_column, int columns)
      : block_(reinterpret_cast<const uint8_t*>(row) + first_column / kBlock * Format::kBytes),
        run_(first_column % kBlock / kRun),
        present_(first_column < columns) {}

  static WAYRA_DEVICE float unit(int row) { return Layout::unit(row); }

  WAYRA_DEVICE RunMeasure measure() const {
    RunMeasure result{.peak = fmaxf(fabsf(scale()), fabsf(offset()))};
    for (int group = 0; group < Layout::kGroups; ++group) {
      const float step = scale() * sub_scale(group);
      const float base = offset() * sub_offset();
      result.peak = fmaxf(result.peak, fabsf(step));
      for (int i = group * kGroup; i < (group + 1) * kGroup; ++i) {
        const float weight = step * (code(i) - kZero) + base;
        result.squares += weight * weight;
      }
    }
    return result;
  }

  static WAYRA_DEVICE void store(const AffineRun (&runs)[2], const float (&factors)[2], std::byte* slice,
                                 std::byte* header, int lane) {
    store_codes(runs, slice, lane);
    std::byte* scales = slice + Layout::kScalesStart;
    if (!kTwoLevel || (header != nullptr && lane % 4 == 0)) {
      std::byte* own = (kTwoLevel ? header : scales) + Layout::scales_offset(lane);
      at<uint32_t>(own) = pack_halves(runs[0].scale() * factors[0], runs[1].scale() * factors[1]);
      if (kOffset) at<uint32_t>(own + 4) = pack_halves(runs[0].offset() * factors[0], runs[1].offset() * factors[1]);
    }
    if constexpr (kTwoLevel && kOffset) {
      static_assert(Format::kSubRange.highest < 64);
      const uint32_t bits =
          runs[0].sub_scale(0) | runs[0].sub_offset() << 6 | runs[1].sub_scale(0) << 12 | runs[1].sub_offset() << 18;
      at<uint16_t>(scales + 2 * lane) = bits;
      at<uint8_t>(scales + 2 * kWarp + lane) = bits >> 16;
    } else if constexpr (kTwoLevel) {
#pragma unroll
      for (int i = 0; i < 4; ++i) at<uint8_t>(scales + 4 * lane + i) = runs[i / 2].sub_scale(i % Layout::kGroups) + 128;
    }
  }

 private:
  static constexpr int kBits = Format::kAffine.bits;
  static constexpr int kZero = Format::kAffine.zero;
  static constexpr int kGroup = Format::kAffine.group;
  static constexpr int kBlock = Format::kAffine.block;
  static constexpr bool kOffset = Format::kAffine.has_offset;
  static constexpr bool kTwoLevel = Format::kAffine.two_level();
  static_assert(kBlock == (kTwoLevel ? kChunkColumns : kRun));

  static WAYRA_DEVICE void store_codes(const AffineRun (&runs)[2], std::byte* slice, int lane) {
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      typename Layout::Codes codes{};
#pragma unroll
      for (int i = 0; i < 2 * kRunPairs; ++i) {
        const int row = i % 2;
        const int pair = i / 4;
        const int side = i / 2 % 2 * 16;
        const uint32_t code = runs[row].code(half * kRunPairs + i / 2);
        if constexpr (kBits == 8) {
          codes.low[pair] |= code << (side + 8 * row);
        } else {
          codes.low[pair / 2] |= (code & 15) << (side + pair % 2 * 8 + 4 * row);
          const uint32_t high = code >> 4 << (side + 4 + 4 * row);
          if (kBits > 4)
            codes.high[pair / Layout::kPairsInHighWord] |= __funnelshift_l(high, high, Layout::high_turn(pair));
        }
      }
#pragma unroll
      for (int i = 0; i < Layout::kLowWords; ++i) {
        at<uint32_t>(slice + word_offset(half * Layout::kLowWords + i, lane)) = codes.low[i];
      }
#pragma unroll
      for (int i = 0; i < Layout::kHighBits; ++i)
        at<uint32_t>(slice + Layout::high_offset(half, lane) + 4 * i) = codes.high[i];
    }
  }

  WAYRA_DEVICE int code(int i) const { return present_ ? Format::code(block_, run_, i) : 0; }
  WAYRA_DEVICE float scale() const { return present_ ? __half2float(__ushort_as_half(Format::scale(block_))) : 0; }
  WAYRA_DEVICE float offset() const { return present_ ? __half2float(__ushort_as_half(Format::offset(block_))) : 0; }
  WAYRA_DEVICE int sub_offset() const { return present_ ? Format::sub_offset(block_, run_) : 0; }
  WAYRA_DEVICE int sub_scale(int group) const {
    return present_ ? Format::sub_scale(block_, run_ * Layout::kGroups + group) : 0;
  }

  const uint8_t* block_;
  int run_;
  bool present_;
};

// A block takes a tile, and each of its warps every eighth slice.
template <class Run>
struct Repack : KernelDefaults {
  static constexpr int kWarps = kMaxThreads / kWarp;
  static constexpr bool kIsString = std::is_same_v<Run, StringRun>;

  TiledMatrix matrix;
  const std::byte* file_rows;
  size_t row_bytes;
  int first_tile;
  LaneString string;  // of a StringRun

  WAYRA_DEVICE Run run_at(int side, int slice) const {
    const int row = blockIdx.x * kTileRows + lane_index() / 4 * 2 + side;
    const bool present = first_tile * kTileRows + row < matrix.rows;
    const int first_column = slice * kSliceColumns + lane_index() % 4 * kRun;
    if constexpr (kIsString) {
      return {matrix, string, file_rows + row * row_bytes, first_column, present ? matrix.columns : 0};
    } else {
      return {file_rows + row * row_bytes, first_column, present ? matrix.columns : 0};
    }
  }

  WAYRA_DEVICE float unit(int side) const {
    if constexpr (kIsString) {
      return string.unit(side);
    } else {
      return Run::unit(side);
    }
  }

  // Records the scale and norm of one of this lane's rows, and returns the factor that it is stored with.
  WAYRA_DEVICE float measure_row(int side) const {
    __shared__ RunMeasure of_warps[2][kWarps][kTileRows / 2];
    const int lane = lane_index();
    RunMeasure row{};
    const auto add = [&](RunMeasure part) { row = {fmaxf(row.peak, part.peak), row.squares + part.squares}; };
    for (int slice = warp_index(); slice < matrix.slices(); slice += kWarps) add(run_at(side, slice).measure());
    row = {lanes_max<4>(row.peak), lanes_sum<4>(row.squares)};
    if (lane % 4 == 0) of_warps[side][threadIdx.x / kWarp][lane / 4] = row;
    __syncthreads();
    row = {};
    for (const auto& warp : of_warps[side]) add(warp[lane / 4]);

    const HalfRange range(row.peak);
    if (threadIdx.x < kWarp && lane % 4 == 0) {
      matrix.row_scales[(first_tile + blockIdx.x) * kTileRows + lane / 4 * 2 + side] = range.back / unit(side);
      atomicMax(reinterpret_cast<int*>(matrix.largest_row_norm), __float_as_int(sqrtf(row.squares)));
    }
    return range.into;
  }

  WAYRA_DEVICE void run() const {
    const float factors[2] = {measure_row(0), measure_row(1)};
    std::byte* tile = matrix.data + (first_tile + blockIdx.x) * matrix.tile_bytes();
    for (int slice = warp_index(); slice < 2 * matrix.chunks(); slice += kWarps) {
      std::byte* chunk = tile + slice / 2 * matrix.chunk_bytes();
      const Run runs[2] = {run_at(0, slice), run_at(1, slice)};
      Run::store(runs, factors, chunk + matrix.slice_start(slice),
                 slice % 2 == 0 ? chunk + matrix.slice_bytes : nullptr, lane_index());
    }
  }
};

template <class Visitor>
void visit_run(Type type, const Visitor& visitor) {
  if (type == Type::F32) return visitor(std::type_identity<FloatRun<float>>{});
  if (type == Type::F16) return visitor(std::type_identity<FloatRun<half>>{});
  if (type == Type::BF16) return visitor(std::type_identity<FloatRun<nv_bfloat16>>{});
  require(is_quantized(type), "a matrix on a CUDA device cannot be {}", type);
  visit_format(type, [&]<class Format>(Format) {
    visitor(std::type_identity<std::conditional_t<is_common(Format::kAffine), AffineRun<Format>, StringRun>>{});
  });
}

}  // namespace

TiledMatrix describe_tiles(Type type, int rows, int columns) {
  TiledMatrix matrix{.type = type, .rows = rows, .columns = columns};
  visit_run(type, [&](auto run) {
    using Run = typename decltype(run)::type;
    if constexpr (std::is_same_v<Run, StringRun>) {
      matrix.codebook_bytes = static_cast<int>(tiled_codebook(type).size());
      matrix.slice_bytes = lane_string(type).slice_bytes;
      matrix.header_bytes = lane_string(type).header_bytes;
    } else {
      matrix.slice_bytes = Run::Layout::kSliceBytes;
      matrix.header_bytes = Run::Layout::kHeaderBytes;
    }
  });
  return matrix;
}

Launch repack_tiles(const Gpu& gpu, const TiledMatrix& matrix, const std::byte* file_rows, int first_tile, int tiles) {
  const size_t row_bytes = byte_size(matrix.type, matrix.columns);
  const LaneString string = is_common(matrix.type) ? LaneString() : lane_string(matrix.type);
  Launch launch;
  visit_run(matrix.type, [&](auto run) {
    launch = make_launch(
        gpu, Repack<typename decltype(run)::type>{{}, matrix, file_rows, row_bytes, first_tile, string}, tiles);
  });
  return launch;
}

}  // namespace wayra::cuda
