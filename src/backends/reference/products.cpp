#include <vector>

#include "backends/reference/ops.h"

namespace wayra::reference {
namespace {

// Calls visit(i2, i3) for each matrix.
template <class Visitor>
void for_each_matrix(const Shape& shape, const Visitor& visit) {
  for_each_row({1, 1, shape[2], shape[3]}, [&](RowIndex index) { visit(index.i2, index.i3); });
}

// Rows `targets` of `out` are the products of one matrix of `a` with `tokens`.
void multiply(const Operand& a, RowIndex matrix, const std::vector<Row>& tokens, const Operand& out,
              const std::vector<RowIndex>& targets) {
  for (int64_t n = 0; n < a.shape[1] && !tokens.empty(); ++n) {
    const Row weights = read_row(a, {n, matrix.i2, matrix.i3});
    for (size_t i = 0; i < tokens.size(); ++i) at<float>(out, n, targets[i]) = dot(weights, tokens[i]);
  }
}

}  // namespace

void run(op::MatMul /*op*/, const Inputs& in, const Operand& out) {
  const Operand& a = in[0];
  for_each_matrix(out.shape, [&](int64_t i2, int64_t i3) {
    std::vector<Row> tokens;
    std::vector<RowIndex> targets;
    for (int64_t row = 0; row < out.shape[1]; ++row) {
      targets.push_back({row, i2, i3});
      tokens.push_back(read_row(in[1], targets.back()));
    }
    multiply(a, {0, i2 / (out.shape[2] / a.shape[2]), i3 / (out.shape[3] / a.shape[3])}, tokens, out, targets);
  });
}

void run(op::ExpertMatMul /*op*/, const Inputs& in, const Operand& out) {
  const Operand x = broadcast(in[1], {in[1].shape[0], out.shape[1], out.shape[2]});
  for_each_row(out.shape, [&](RowIndex index) { write_row(out, index, Row(out.shape[0])); });
  for (int64_t expert = 0; expert < in[0].shape[2]; ++expert) {
    std::vector<Row> tokens;
    std::vector<RowIndex> targets;
    for_each_row(out.shape, [&](RowIndex index) {
      if (at<int32_t>(in[2], index.i1, {index.i2}) != expert) return;
      targets.push_back(index);
      tokens.push_back(read_row(x, index));
    });
    multiply(in[0], {0, expert}, tokens, out, targets);
  }
}

void run(op::SolveTri /*op*/, const Inputs& in, const Operand& out) {
  map_rows(in[1], out, [&](Row& row, RowIndex index) {
    for (int64_t earlier = 0; earlier < index.i1; ++earlier) {
      add_scaled(row, -at<float>(in[0], earlier, index), read_row(out, {earlier, index.i2, index.i3}));
    }
    for (float& x : row) x /= at<float>(in[0], index.i1, index);
  });
}

}  // namespace wayra::reference
