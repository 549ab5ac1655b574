#pragma once

#include <cstdint>

#include "wayra/ops.h"
#include "wayra/type.h"

namespace wayra::cpu {

// Dense rows, `stride` elements apart.
struct FloatRows {
  float* data = nullptr;
  int64_t stride = 0;

  float* operator[](int64_t row) const { return data + row * stride; }
};

// Rows of x, and the rows of y that are made from them.
struct RowBatch {
  FloatRows x, y;
  int64_t length, count;
  // y is too large for the caches and lies on whole lines of them, so it is written past them without being read first.
  bool streams = false;
};

inline constexpr int64_t kTransposedTileRows = 1024;  // of y
inline constexpr int64_t kTransposedTileLength = 128;
inline constexpr int64_t kTransposeScratchFloats = 2 * (kTransposedTileRows + 4) * kTransposedTileLength;

// The kernels of the general ops, for the best instruction set that this processor has.
struct VectorOps {
  void (*copy)(const RowBatch& rows);
  // y[i][j] = x[j][i], for up to kTransposedTileRows rows of y. Its rows and their length are multiples of 16.
  void (*transpose)(const RowBatch& rows, float* scratch);
  void (*widen)(Type type, const uint16_t* x, int64_t count, float* y);
  void (*narrow)(Type type, const float* x, int64_t count, uint16_t* y);
  void (*unary)(const op::Unary& op, const RowBatch& rows);
  void (*binary)(op::Binary::Kind kind, const RowBatch& rows, FloatRows other);
  void (*norm)(const op::Norm& op, const RowBatch& rows);
  void (*l2_norm)(const op::L2Norm& op, const RowBatch& rows);
  void (*softmax)(const op::Softmax& op, const RowBatch& rows, FloatRows mask);  // which may have no data
  void (*cumsum)(const RowBatch& rows);
  double (*sum)(const float* x, int64_t count);
  // y[i][j] = x[i] . a[j], for j below `outputs`; `length` is that of x and a.
  void (*dots)(const RowBatch& rows, FloatRows a, int64_t outputs);
};

const VectorOps& vector_ops();

}  // namespace wayra::cpu
