#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "backends/cuda/launch.h"
#include "backends/cuda/runtime.h"
#include "base/portable.h"
#include "device/program.h"
#include "quant/block_format.h"

namespace wayra::cuda {

// Weights are stored as the tensor cores read them. A tile is 16 rows, stored together as a run of chunks. A chunk is
// 256 columns of a tile: a slice of 128 columns, the scales that both slices share, then the other slice.
// kernels/weight_layout.cuh describes a slice. Rows and columns are padded with zeros to whole chunks.
inline constexpr int kTileRows = 16;
inline constexpr int kSliceColumns = 128;
inline constexpr int kChunkColumns = 2 * kSliceColumns;

// The most rows, columns or tokens of a tuned kernel, which keeps its 32-bit indices from overflowing.
inline constexpr int64_t kMaxExtent = int64_t{1} << 24;

// Common formats, like F16 and BF16, have layouts that every kernel holds. Only a second instance of each kernel holds
// the others' too (lane_string.h), so that they cost the common ones no registers.
constexpr bool is_common(const Affine& affine) { return affine.is_linear() && affine.bits >= 4; }
inline bool is_common(Type type) { return !is_quantized(type) || is_common(block_format(type).affine); }

// A matrix as the tuned kernels see it.
struct TiledMatrix {
  std::byte* data = nullptr;
  // Each row is stored times a power of two that makes the most of f16's range. This undoes it.
  float* row_scales = nullptr;
  float* largest_row_norm = nullptr;  // bounds the products of this matrix
  const std::byte* codebook = nullptr;
  int codebook_bytes = 0;  // a multiple of 16
  Type type = Type::F16;
  int rows = 0;
  int columns = 0;
  int slice_bytes = 0;
  int header_bytes = 0;

  WAYRA_PORTABLE int tiles() const { return ceil_div(rows, kTileRows); }
  WAYRA_PORTABLE int chunks() const { return ceil_div(columns, kChunkColumns); }
  WAYRA_PORTABLE int slices() const { return ceil_div(columns, kSliceColumns); }
  WAYRA_PORTABLE int chunk_bytes() const { return 2 * slice_bytes + header_bytes; }
  WAYRA_PORTABLE int slice_start(int slice) const { return slice % 2 * (slice_bytes + header_bytes); }  // in its chunk
  WAYRA_PORTABLE size_t tile_bytes() const { return static_cast<size_t>(chunks()) * chunk_bytes(); }
  WAYRA_PORTABLE size_t bytes() const { return tiles() * tile_bytes(); }
};

// As the kernels read it; empty for a type that has none.
std::vector<std::byte> tiled_codebook(Type type);

// The sizes of a matrix, with no memory yet.
TiledMatrix describe_tiles(Type type, int rows, int columns);

class TiledWeight : public DeviceMemory {
 public:
  TiledWeight(const Gpu& gpu, const TiledMatrix& sizes);

  const TiledMatrix& matrix() const { return matrix_; }

 private:
  TiledMatrix matrix_;
};

// F32 weights stay as they are in the file, for the plain kernels.
class FloatWeight : public DeviceMemory {
 public:
  FloatWeight(const Gpu& gpu, const Shape& shape);

  // A copy, made on first use, for a step whose other weights take f16 activations anyway: a router beside its experts.
  const TiledMatrix& rounded() const;

 private:
  const Gpu& gpu_;
  Shape shape_;
  mutable std::unique_ptr<TiledWeight> rounded_;
};

inline bool is_weight(const Operand& operand) { return operand.buffer != nullptr && operand.buffer->is_weight(); }
inline bool is_tiled(const Operand& operand) { return is_weight(operand) && operand.type != Type::F32; }

// A stack is one tall matrix.
inline const TiledMatrix& tiled_matrix(const Operand& weight) {
  if (weight.type == Type::F32) return static_cast<const FloatWeight*>(weight.buffer)->rounded();
  return static_cast<const TiledWeight*>(weight.buffer)->matrix();
}

// Fills `tiles` tiles from `first_tile` on. `file_rows` is on the device and begins with that tile's first row.
Launch repack_tiles(const Gpu& gpu, const TiledMatrix& matrix, const std::byte* file_rows, int first_tile, int tiles);

Launch get_tiled_rows(const Gpu& gpu, const TiledMatrix& table, const Operand& ids, const Operand& output);

}  // namespace wayra::cuda
