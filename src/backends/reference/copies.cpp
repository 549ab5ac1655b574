#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/reference/ops.h"
#include "base/error.h"

namespace wayra::reference {
namespace {

// The blocks of a tensor in order, with axis 0 fastest. A type that is not quantized has blocks of one element.
class Blocks {
 public:
  explicit Blocks(const Operand& x) : x_(x), info_(type_info(x.type)) {}

  std::byte* next() {
    if (column_ == 0) row_ = row_address(x_, row_index(x_.shape, rows_++));
    std::byte* block = row_ + column_ * x_.strides[0] * info_.bytes;
    if (++column_ * info_.block == x_.shape[0]) column_ = 0;
    return block;
  }

 private:
  const Operand& x_;
  const TypeInfo& info_;
  std::byte* row_ = nullptr;
  int64_t rows_ = 0, column_ = 0;
};

// Within one type, as bits, so that I32 stays exact. `to` may have a multiple of the row length of `from`.
void copy_row(const Operand& from, RowIndex source, const Operand& to, RowIndex target) {
  for (int64_t i = 0; i < to.shape[0]; ++i) {
    if (to.type == Type::F16 || to.type == Type::BF16) {
      at<uint16_t>(to, i, target) = at<uint16_t>(from, i % from.shape[0], source);
    } else {
      at<uint32_t>(to, i, target) = at<uint32_t>(from, i % from.shape[0], source);
    }
  }
}

void convert_row(const Operand& from, RowIndex source, const Operand& to, RowIndex target) {
  if (from.type == to.type) return copy_row(from, source, to, target);
  write_row(to, target, read_row(from, source));
}

// The row of `table` that the id for row `index` of the other tensor names.
std::optional<RowIndex> named_row(const Operand& table, const Operand& ids, RowIndex index) {
  const int32_t id = at<int32_t>(ids, index.i1, {index.i2, index.i3});
  if (id < 0 || id >= table.shape[1]) return std::nullopt;
  return RowIndex{id, index.i2, index.i3};
}

}  // namespace

void run(op::Copy /*op*/, const Inputs& in, const Operand& out) {
  const Operand& x = in[0];
  if (x.type == out.type) {
    if (x.is_dense() && out.is_dense()) {
      std::copy_n(x.data<std::byte>(), byte_size(x.type, x.shape), out.data<std::byte>());
      return;
    }
    const TypeInfo& info = type_info(x.type);
    Blocks from(x);
    Blocks to(out);
    for (int64_t left = x.shape.elements() / info.block; left > 0; --left)
      std::memcpy(to.next(), from.next(), info.bytes);
    return;
  }
  Row waiting;  // read, and not yet a whole row of the output
  int64_t written = 0;
  for_each_row(x.shape, [&](RowIndex index) {
    const Row row = read_row(x, index);
    waiting.insert(waiting.end(), row.begin(), row.end());
    auto next = waiting.begin();
    for (; waiting.end() - next >= out.shape[0]; next += out.shape[0]) {
      write_row(out, row_index(out.shape, written++), {next, next + out.shape[0]});
    }
    waiting.erase(waiting.begin(), next);
  });
}

void run(op::Fill op, const Inputs& /*in*/, const Operand& out) {
  const auto value = [&](int64_t i) { return op.first + op.step * static_cast<double>(i); };
  Row row(out.shape[0]);
  for (int64_t i = 0; i < out.shape[0]; ++i) row[i] = static_cast<float>(value(i));
  for_each_row(out.shape, [&](RowIndex index) {
    if (out.type != Type::I32) return write_row(out, index, row);
    for (int64_t i = 0; i < out.shape[0]; ++i) at<int32_t>(out, i, index) = static_cast<int32_t>(value(i));
  });
}

void run(op::Repeat /*op*/, const Inputs& in, const Operand& out) {
  const Shape& shape = in[0].shape;
  for_each_row(out.shape, [&](RowIndex index) {
    copy_row(in[0], {index.i1 % shape[1], index.i2 % shape[2], index.i3 % shape[3]}, out, index);
  });
}

void run(op::GetRows /*op*/, const Inputs& in, const Operand& out) {
  for_each_row(out.shape, [&](RowIndex index) {
    if (const auto source = named_row(in[0], in[1], index)) return convert_row(in[0], *source, out, index);
    write_row(out, index, Row(out.shape[0]));
  });
}

void run(op::SetRows /*op*/, const Inputs& in, const Operand& out) {
  for_each_row(in[0].shape, [&](RowIndex index) {
    if (const auto target = named_row(out, in[1], index)) convert_row(in[0], index, out, *target);
  });
}

void run(op::CacheAppend /*op*/, const Inputs& in, const Operand& out) {
  constexpr float kLargestF16 = 65504;
  for_each_row(in[0].shape, [&](RowIndex index) {
    const int32_t slot = at<int32_t>(in[1], index.i2);
    require(slot >= 0 && slot / kPageTokens < out.shape[3], "slot {} is outside the cache {}", slot, out.shape);
    Row head = read_row(in[0], index);
    if (out.type == Type::F16) {
      for (float& x : head) x = std::isnan(x) ? x : std::clamp(x, -kLargestF16, kLargestF16);
    }
    write_row(out, {slot % kPageTokens, index.i1, slot / kPageTokens}, head);
  });
}

}  // namespace wayra::reference
