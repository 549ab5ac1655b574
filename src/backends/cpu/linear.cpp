#include "backends/cpu/linear.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "backends/cpu/grouped.h"

namespace wayra::cpu {
namespace {

using Tokens = std::vector<GroupedProducts::Token>;

template <class T>
T* row_at(const Operand& x, int64_t i1, int64_t i2 = 0, int64_t i3 = 0) {
  return x.data<T>() + i1 * x.strides[1] + i2 * x.strides[2] + i3 * x.strides[3];
}

GroupedProducts::Form plain_form(const step::Plain& step) {
  return {.projections = {{step.inputs[0]}},
          .input_stride = step.inputs[1].strides[0],
          .output_stride = step.output.strides[0]};
}

std::unique_ptr<Job> make_fixed(const GroupedProducts::Form& form, const Tokens& tokens, Phase phase,
                                Workers& workers) {
  GroupedProducts products(form, phase, workers);
  products.assign(tokens);
  return make_job([products = std::move(products)]() mutable { products.run(); });
}

std::unique_ptr<Job> make_matmul(const step::Plain& step, Phase phase, Workers& workers) {
  const Shape& stack = step.inputs[0].shape;
  const Operand& x = step.inputs[1];
  Tokens tokens;
  for (int64_t i3 = 0; i3 < x.shape[3]; ++i3) {
    for (int64_t i2 = 0; i2 < x.shape[2]; ++i2) {
      const int64_t matrix = i3 / (x.shape[3] / stack[3]) * stack[2] + i2 / (x.shape[2] / stack[2]);
      for (int64_t i1 = 0; i1 < x.shape[1]; ++i1) {
        tokens.push_back({matrix, row_at<float>(x, i1, i2, i3), {row_at<float>(step.output, i1, i2, i3)}});
      }
    }
  }
  return make_fixed(plain_form(step), tokens, phase, workers);
}

void clear_row(const Operand& output, float* row) {
  for (int64_t i = 0; i < output.shape[0]; ++i) row[i * output.strides[0]] = 0;
}

std::unique_ptr<Job> make_expert_matmul(const step::Plain& step, Phase phase, Workers& workers) {
  return make_job([step, products = GroupedProducts(plain_form(step), phase, workers), tokens = Tokens()]() mutable {
    const Operand& x = step.inputs[1];
    const Operand& ids = step.inputs[2];
    tokens.clear();
    for (int64_t token = 0; token < ids.shape[1]; ++token) {
      for (int64_t choice = 0; choice < ids.shape[0]; ++choice) {
        const int32_t id = row_at<int32_t>(ids, token)[choice * ids.strides[0]];
        auto* y = row_at<float>(step.output, choice, token);
        if (id < 0 || id >= step.inputs[0].shape[2]) {
          clear_row(step.output, y);
        } else {
          tokens.push_back({id, row_at<float>(x, x.shape[1] == 1 ? 0 : choice, token), {y}});
        }
      }
    }
    products.assign(tokens);
    products.run();
  });
}

void get_rows(const step::Plain& step, Workers& workers) {
  constexpr int64_t kRowsInTask = 8;
  const Shape& table = step.inputs[0].shape;
  const Operand& ids = step.inputs[1];
  const Operand& out = step.output;
  workers.for_each(out.shape.rows(), kRowsInTask, [&](int64_t row, int thread) {
    const int64_t i1 = row % out.shape[1];
    const int64_t matrix = row / out.shape[1];
    const int64_t i2 = matrix % out.shape[2];
    const int64_t i3 = matrix / out.shape[2];
    const int32_t id = row_at<int32_t>(ids, i2, i3)[i1 * ids.strides[0]];
    auto* y = row_at<float>(out, i1, i2, i3);
    if (id < 0 || id >= table[1]) return clear_row(out, y);
    float* values = out.strides[0] == 1 ? y : workers.own(thread);
    static_cast<const Weight*>(step.inputs[0].buffer)->read_row(matrix * table[1] + id, values);
    for (int64_t i = 0; values != y && i < table[0]; ++i) y[i * out.strides[0]] = values[i];
  });
}

}  // namespace

std::unique_ptr<Job> make_linear(const step::Linear& step, Phase phase, Workers& workers) {
  Tokens tokens(step.input.shape.rows());
  for (int64_t row = 0; row < std::ssize(tokens); ++row) {
    const auto dense_row = [row](const Operand& x) { return x.data<float>() + row * x.shape[0]; };
    tokens[row].input = dense_row(step.input);
    std::ranges::transform(step.outputs, tokens[row].outputs.begin(), dense_row);
    if (step.residual) tokens[row].residual = step.residual->data<float>() + row * step.outputs[0].shape[0];
  }
  const bool gated = step.projections.size() > step.outputs.size();
  return make_fixed({step.projections, step.norm, step.activation, gated}, tokens, phase, workers);
}

std::unique_ptr<Job> make_weight_op(const step::Plain& step, Phase phase, Workers& workers) {
  if (step.inputs.empty() || !step.inputs[0].buffer->is_weight()) return nullptr;
  if (std::holds_alternative<op::MatMul>(step.op)) return make_matmul(step, phase, workers);
  if (std::holds_alternative<op::ExpertMatMul>(step.op)) return make_expert_matmul(step, phase, workers);
  workers.reserve_own(step.output.shape[0]);
  return make_job([step, &workers] { get_rows(step, workers); });
}

}  // namespace wayra::cpu
