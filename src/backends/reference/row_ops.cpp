#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/reference/ops.h"

namespace wayra::reference {
namespace {

// Sums are doubles, since rows may be of any length.
double sum(const Row& row) { return std::accumulate(row.begin(), row.end(), 0.0); }

double sum_of_squares(const Row& row) {
  return std::accumulate(row.begin(), row.end(), 0.0, [](double total, double x) { return total + x * x; });
}

// The indices of the first `count` elements in sorted order.
std::vector<int32_t> sorted(const Row& row, bool falling, int64_t count) {
  std::vector<int32_t> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + count, order.end(), [&](int32_t a, int32_t b) {
    if (std::isnan(row[a]) != std::isnan(row[b])) return std::isnan(row[b]);
    if (std::isnan(row[a]) || row[a] == row[b]) return a < b;
    return falling == (row[a] > row[b]);
  });
  return order;
}

}  // namespace

void run(op::Norm op, const Inputs& in, const Operand& out) {
  map_rows(in[0], out, [&](Row& row, RowIndex /*index*/) {
    const auto count = static_cast<double>(row.size());
    const auto mean = static_cast<float>(op.centered ? sum(row) / count : 0);
    for (float& x : row) x -= mean;
    const auto factor = static_cast<float>(1 / std::sqrt(sum_of_squares(row) / count + op.epsilon));
    for (float& x : row) x *= factor;
  });
}

void run(op::L2Norm op, const Inputs& in, const Operand& out) {
  map_rows(in[0], out, [&](Row& row, RowIndex /*index*/) {
    const float length = std::max(static_cast<float>(std::sqrt(sum_of_squares(row))), op.epsilon);
    for (float& x : row) x /= length;
  });
}

void run(op::Reduce op, const Inputs& in, const Operand& out) {
  const auto divisor = static_cast<double>(op.kind == op::Reduce::Kind::mean ? in[0].shape[0] : 1);
  for_each_row(out.shape, [&](RowIndex index) {
    const Row row = read_row(in[0], index);
    if (op.kind == op::Reduce::Kind::argmax) {
      at<int32_t>(out, 0, index) = sorted(row, true, 1)[0];
    } else {
      at<float>(out, 0, index) = static_cast<float>(sum(row) / divisor);
    }
  });
}

void run(op::CumSum /*op*/, const Inputs& in, const Operand& out) {
  map_rows(in[0], out, [&](Row& row, RowIndex /*index*/) {
    double total = 0;
    for (float& x : row) x = static_cast<float>(total += x);
  });
}

void run(op::Argsort op, const Inputs& in, const Operand& out) {
  for_each_row(out.shape, [&](RowIndex index) {
    const auto order = sorted(read_row(in[0], index), op.falling, out.shape[0]);
    for (int64_t i = 0; i < out.shape[0]; ++i) at<int32_t>(out, i, index) = order[i];
  });
}

void run(op::Softmax op, const Inputs& in, const Operand& out) {
  map_rows(in[0], out, [&](Row& row, RowIndex index) {
    Row scores = in.size() == 2 ? read_row(broadcast(in[1], out.shape), index) : Row(row.size());
    add_scaled(scores, op.scale, row);
    normalize_scores(scores, -INFINITY);
    row = std::move(scores);
  });
}

}  // namespace wayra::reference
