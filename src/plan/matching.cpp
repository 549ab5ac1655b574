#include "plan/matching.h"

namespace wayra::matching {

bool is_binary(const Node* node, Kind kind) {
  const auto* binary = op_of<op::Binary>(node);
  return binary != nullptr && binary->kind == kind && node->inputs[0].type == Type::F32 &&
         node->inputs[1].type == Type::F32;
}

bool is_unary(const Node* node, op::Unary::Kind kind) {
  const auto* unary = op_of<op::Unary>(node);
  return unary != nullptr && unary->kind == kind;
}

std::optional<op::Unary::Kind> activation_of(const Node* node) {
  using enum op::Unary::Kind;
  for (const op::Unary::Kind kind : {silu, gelu, gelu_erf, tanh}) {
    if (is_unary(node, kind)) return kind;
  }
  return std::nullopt;
}

bool is_dense_f32(const Tensor& x) { return x.type == Type::F32 && x.is_dense(); }

bool has_dense_heads(const Tensor& x) {
  return x.type == Type::F32 && Layout{x.type, {x.shape[0], x.shape[1]}, x.strides}.is_dense();
}

bool is_loaded_weight(const Dataflow& flow, const Tensor& x) {
  const Buffer* buffer = flow.operand(x).buffer;
  return buffer != nullptr && buffer->is_weight();
}

bool is_weight_product(const Dataflow& flow, const Node* node) {
  if (op_of<op::MatMul>(node) == nullptr || flow.fused_at(node) != nullptr) return false;
  const Tensor& x = node->inputs[1];
  return is_loaded_weight(flow, node->inputs[0]) && is_dense_f32(x) && x.shape.rank() <= 2;
}

bool applies_vector(const Dataflow& flow, const Node* node, Kind kind) {
  if (!is_binary(node, kind)) return false;
  const Tensor& vector = node->inputs[1];
  return vector.shape == Shape(node->inputs[0].shape[0]) && vector.is_dense() && !flow.operand(vector).temporary;
}

const Tensor* other_input(const Node* node, Kind kind, const Tensor& x) {
  if (!is_binary(node, kind) || node->inputs[0].shape != node->inputs[1].shape) return nullptr;
  return &node->inputs[node->inputs[0].value == x.value ? 1 : 0];
}

std::optional<step::ScaledNorm> absorb_norm(const Dataflow& flow, Tensor& x, size_t reader_count,
                                            bool (*fits)(const Tensor&), Members& members) {
  const Node* last = flow.hideable_writer(x, reader_count);
  const Node* shift = applies_vector(flow, last, Kind::add) ? last : nullptr;
  const Node* scale = shift != nullptr ? flow.hideable_writer(shift->inputs[0]) : last;
  if (!applies_vector(flow, scale, Kind::mul)) return std::nullopt;
  const Node* norm = flow.hideable_writer(scale->inputs[0]);
  const auto* parameters = op_of<op::Norm>(norm);
  if (parameters == nullptr || !fits(norm->inputs[0])) return std::nullopt;

  step::ScaledNorm scaled{*parameters, flow.operand(scale->inputs[1])};
  members.insert(members.end(), {norm, scale});
  if (shift != nullptr) {
    scaled.bias = flow.operand(shift->inputs[1]);
    members.push_back(shift);
  }
  x = norm->inputs[0];
  return scaled;
}

std::optional<step::ScaledNorm> absorb_norm_after(const Dataflow& flow, const Node& norm, Tensor& y, Members& members) {
  const auto* parameters = op_of<op::Norm>(&norm);
  if (parameters == nullptr) return std::nullopt;
  const Node* scale = flow.sole_reader(norm.output);
  if (!applies_vector(flow, scale, Kind::mul)) return std::nullopt;

  members.insert(members.end(), {&norm, scale});
  step::ScaledNorm scaled{*parameters, flow.operand(scale->inputs[1])};
  if (const Node* shift = flow.sole_reader(scale->output); applies_vector(flow, shift, Kind::add)) {
    scaled.bias = flow.operand(shift->inputs[1]);
    members.push_back(shift);
  }
  y = members.back()->output;
  return scaled;
}

std::optional<Operand> absorb_residual(const Dataflow& flow, Tensor& y, Members& members) {
  if (flow.reshaped_writer(y) == nullptr) return std::nullopt;
  const Node* sum = flow.readers(y)[0];
  const Tensor* residual = other_input(sum, Kind::add, y);
  if (residual == nullptr || flow.fused_at(sum) != nullptr || !residual->is_dense() || !sum->output.is_dense() ||
      !same_view(sum->inputs[residual == sum->inputs.data() ? 1 : 0], y)) {
    return std::nullopt;
  }
  members.push_back(sum);
  y = sum->output;
  return flow.operand(*residual);
}

}  // namespace wayra::matching
