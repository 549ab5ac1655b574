#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "backends/cpu/general/vector_ops.h"
#include "backends/cpu/job.h"
#include "device/program.h"

// Brings tensors of any type and strides to kernels that take dense rows of f32, a tile at a time.
namespace wayra::cpu {

inline constexpr int64_t kTileElements = 8 << 10;  // a few such tiles fit in a core's own cache

// Part of one matrix of a tensor: `count` rows of `length` elements.
struct Tile {
  std::array<int64_t, kMaxDims> first;
  int64_t length, count;
};

struct TileSize {
  int64_t length, count;

  int64_t elements() const { return length * count; }
};

TileSize whole_rows(const Shape& shape);

// For an op on single elements, from `x` to `y`.
TileSize any_elements(const Layout& x, const Layout& y);

// `scratch` is the thread's own.
using TileBody = std::function<void(const Tile& tile, float* scratch)>;

// Calls `body` for each tile of `shape`. `cost` is the work on an element, where that of an addition is 1.
std::unique_ptr<Job> make_tiled(Workers& workers, const Shape& shape, TileSize size, int64_t scratch_floats,
                                TileBody body, int64_t cost = 1);

// A tile of one tensor.
struct Patch {
  Type type;
  std::byte* data;
  int64_t step, stride;  // in elements, along a row and from row to row
  int64_t length, count;

  Patch(const Operand& x, const Tile& tile);

  bool has_float_rows() const { return type == Type::F32 && (step == 1 || length == 1); }

  // Where it lies if it is rows of F32, and else in `scratch`.
  FloatRows place(float* scratch) const;

  FloatRows read(float* scratch) const;

  // Does nothing if `rows` are the patch itself.
  void write(FloatRows rows) const;
};

// Converts as op::Copy does. `scratch` has room for one of them.
void copy_patch(const Patch& from, const Patch& to, float* scratch);

// See RowBatch::streams.
bool can_stream(const Operand& y);

}  // namespace wayra::cpu
