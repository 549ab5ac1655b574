#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "device/program.h"

// How the reference ops read and write tensors: a row at a time, as f32.
namespace wayra::reference {

using Row = std::vector<float>;
using Inputs = std::vector<Operand>;

// A row's place on axes 1 to 3.
struct RowIndex {
  int64_t i1 = 0, i2 = 0, i3 = 0;
};

inline RowIndex row_index(const Shape& shape, int64_t row) {
  return {row % shape[1], row / shape[1] % shape[2], row / shape[1] / shape[2]};
}

template <class Visitor>
void for_each_row(const Shape& shape, const Visitor& visit) {
  for (int64_t row = 0; row < shape.rows(); ++row) visit(row_index(shape, row));
}

inline int64_t row_offset(const Operand& x, RowIndex row) {
  return row.i1 * x.strides[1] + row.i2 * x.strides[2] + row.i3 * x.strides[3];
}

template <class T>
T& at(const Operand& x, int64_t i0, RowIndex row = {}) {
  return x.data<T>()[i0 * x.strides[0] + row_offset(x, row)];
}

// The first byte of a row, of any type.
inline std::byte* row_address(const Operand& x, RowIndex row) {
  return x.data<std::byte>() + byte_size(x.type, row_offset(x, row));
}

// `x` with each axis of extent 1 repeated to fill `shape`.
Operand broadcast(Operand x, const Shape& shape);

// As op::Copy converts one element, and one block of Q8_0 or Q4_0.
int32_t to_i32(float x);
void write_block(Type type, const float* x, std::byte* block);

Row read_row(const Operand& x, RowIndex index);
void write_row(const Operand& x, RowIndex index, std::span<const float> row);

// Writes each row of `x` to `out` after `change(row, index)`.
template <class Change>
void map_rows(const Operand& x, const Operand& out, const Change& change) {
  for_each_row(x.shape, [&](RowIndex index) {
    Row row = read_row(x, index);
    change(row, index);
    write_row(out, index, row);
  });
}

float dot(const Row& a, const Row& b);

// y += factor * x
void add_scaled(Row& y, float factor, const Row& x);

// Softmax in place, with one more score that is left out of the result. Zeros if all of `scores` are -infinity.
void normalize_scores(Row& scores, float sink);

}  // namespace wayra::reference
