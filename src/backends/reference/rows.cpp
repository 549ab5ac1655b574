#include "backends/reference/rows.h"

#include <algorithm>
#include <cmath>

#include "base/portable.h"
#include "base/small_float.h"
#include "device/axes.h"
#include "quant/convert.h"

namespace wayra::reference {
namespace {

constexpr int kBlock = 32;

}  // namespace

int32_t to_i32(float x) {
  return std::isnan(x) ? 0 : static_cast<int32_t>(std::clamp<double>(x, INT32_MIN, INT32_MAX));
}

// The plain rounding that op::Copy describes. The encoder for weights searches for a better scale, at far more cost.
void write_block(Type type, const float* x, std::byte* block) {
  float peak = 0;
  for (int i = 0; i < kBlock; ++i) {
    if (std::abs(x[i]) > std::abs(peak) || std::isnan(x[i])) peak = x[i];
  }
  const float step = type == Type::Q8_0 ? std::abs(peak) / 127 : peak / -8;
  const float inverse = step == 0 ? 0 : 1 / step;
  store_unaligned(block, to_f16(step));
  std::byte* codes = block + sizeof(uint16_t);
  if (type == Type::Q8_0) {
    for (int i = 0; i < kBlock; ++i) codes[i] = static_cast<std::byte>(to_i32(std::round(x[i] * inverse)));
    return;
  }
  const auto code = [&](int i) { return std::clamp(to_i32(x[i] * inverse + 8.5F), 0, 15); };
  for (int i = 0; i < kBlock / 2; ++i) codes[i] = static_cast<std::byte>(code(i) | code(i + kBlock / 2) << 4);
}

Operand broadcast(Operand x, const Shape& shape) {
  wayra::broadcast(x, shape);
  return x;
}

Row read_row(const Operand& x, RowIndex index) {
  Row row(x.shape[0]);
  if (x.type == Type::I32) {
    for (int64_t i = 0; i < x.shape[0]; ++i) row[i] = static_cast<float>(at<int32_t>(x, i, index));
  } else if (x.strides[0] == 1) {
    dequantize(x.type, row_address(x, index), row);
  } else if (x.type == Type::F32) {
    for (int64_t i = 0; i < x.shape[0]; ++i) row[i] = at<float>(x, i, index);
  } else {
    for (int64_t i = 0; i < x.shape[0]; ++i)
      row[i] = (x.type == Type::F16 ? from_f16 : from_bf16)(at<uint16_t>(x, i, index));
  }
  return row;
}

void write_row(const Operand& x, RowIndex index, std::span<const float> row) {
  if (x.type == Type::F32) {
    for (int64_t i = 0; i < x.shape[0]; ++i) at<float>(x, i, index) = row[i];
  } else if (x.type == Type::I32) {
    for (int64_t i = 0; i < x.shape[0]; ++i) at<int32_t>(x, i, index) = to_i32(row[i]);
  } else if (is_float(x.type)) {
    for (int64_t i = 0; i < x.shape[0]; ++i)
      at<uint16_t>(x, i, index) = (x.type == Type::F16 ? to_f16 : to_bf16)(row[i]);
  } else {
    std::byte* blocks = row_address(x, index);
    for (int64_t i = 0; i < x.shape[0]; i += kBlock) write_block(x.type, &row[i], blocks + byte_size(x.type, i));
  }
}

// Sixteen partial sums lose less to rounding than one, and run side by side.
float dot(const Row& a, const Row& b) {
  using Four = float __attribute__((vector_size(4 * sizeof(float))));
  Four sums[4] = {};
  size_t i = 0;
  while (i + 16 <= a.size()) {
    for (Four& sum : sums) {
      sum += load_unaligned<Four>(&a[i]) * load_unaligned<Four>(&b[i]);
      i += 4;
    }
  }
  const Four sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  float total = (sum[0] + sum[1]) + (sum[2] + sum[3]);
  for (; i < a.size(); ++i) total += a[i] * b[i];
  return total;
}

void add_scaled(Row& y, float factor, const Row& x) {
  for (size_t i = 0; i < y.size(); ++i) y[i] += factor * x[i];
}

void normalize_scores(Row& scores, float sink) {
  if (std::ranges::all_of(scores, [](float score) { return score == -INFINITY; })) {
    std::ranges::fill(scores, 0.0F);
    return;
  }
  const float highest = std::max(std::ranges::max(scores), sink);
  double total = std::exp(sink - highest);
  for (float& score : scores) total += score = std::exp(score - highest);
  for (float& score : scores) score /= static_cast<float>(total);
}

}  // namespace wayra::reference
