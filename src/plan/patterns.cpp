#include "plan/patterns.h"

#include <algorithm>

namespace wayra {
namespace {

using Members = std::vector<const Node*>;
using Kind = op::Binary::Kind;

constexpr size_t kMaxProjections = 3;
constexpr size_t kMaxMembers = 12;  // of any step, so one allocation holds them

template <class T>
const T* op_of(const Node* node) {
  return node != nullptr ? std::get_if<T>(&node->op) : nullptr;
}

bool is_binary(const Node* node, Kind kind) {
  const auto* binary = op_of<op::Binary>(node);
  return binary != nullptr && binary->kind == kind && node->inputs[0].type == Type::F32 &&
         node->inputs[1].type == Type::F32;
}

// The op of a node that a fused step can take as its activation.
const op::Unary* activation_of(const Node* node) {
  const auto* unary = op_of<op::Unary>(node);
  return unary != nullptr && unary->kind <= op::Unary::Kind::tanh ? unary : nullptr;
}

// Whether `node` combines every row of its first input with one dense vector from outside the graph.
bool applies_vector(const Dataflow& flow, const Node* node, Kind kind) {
  if (!is_binary(node, kind)) return false;
  const Tensor& vector = node->inputs[1];
  return vector.shape == Shape(node->inputs[0].shape[0]) && vector.is_dense() && !flow.operand(vector).temporary;
}

// If `x` is a scaled norm that only `reader_count` nodes read, of an input that `fits`, moves `x` back to that input.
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

bool is_dense(const Tensor& x) { return x.is_dense(); }

// Dense within each token.
bool has_dense_heads(const Tensor& x) { return Layout{x.type, {x.shape[0], x.shape[1]}, x.strides}.is_dense(); }

std::optional<step::SelfAttention::Rotation> absorb_rope(const Dataflow& flow, Tensor& q, Tensor& k,
                                                         const Tensor& positions, Members& members) {
  const Node* q_rope = flow.hideable_writer(q);
  const Node* k_rope = flow.hideable_writer(k);
  const auto* q_op = op_of<op::Rope>(q_rope);
  const auto* k_op = op_of<op::Rope>(k_rope);
  if (q_op == nullptr || k_op == nullptr) return std::nullopt;
  const Tensor& frequencies = q_rope->inputs[2];
  const auto fits = [&](const Node* rope) {
    return rope->inputs.size() == 3 && has_dense_heads(rope->inputs[0]) && same_view(rope->inputs[1], positions) &&
           same_view(rope->inputs[2], frequencies);
  };
  const bool alike = q_op->pairing == k_op->pairing && q_op->magnitude == k_op->magnitude;
  if (!alike || !fits(q_rope) || !fits(k_rope) || !frequencies.is_dense()) return std::nullopt;

  members.insert(members.end(), {q_rope, k_rope});
  q = q_rope->inputs[0];
  k = k_rope->inputs[0];
  return step::SelfAttention::Rotation{*q_op, flow.operand(frequencies)};
}

bool is_weight_product(const Dataflow& flow, const Node* node) {
  if (op_of<op::MatMul>(node) == nullptr || flow.fused_at(node) != nullptr) return false;
  const Buffer* weight = flow.operand(node->inputs[0]).buffer;
  return weight != nullptr && weight->is_weight() && node->inputs[1].is_dense() && node->output.shape.rank() <= 2;
}

// `product`, and as many later products of the same input as one step takes.
Members products_sharing_input(const Dataflow& flow, const Node& product) {
  Members products{&product};
  for (const Node* reader : flow.readers(product.inputs[1])) {
    if (products.size() == kMaxProjections) break;
    if (reader > &product && is_weight_product(flow, reader) && same_view(reader->inputs[1], product.inputs[1])) {
      products.push_back(reader);
    }
  }
  return products;
}

// The input of a binary node that is not `x`, if neither is broadcast.
const Tensor* other_input(const Node* node, Kind kind, const Tensor& x) {
  if (!is_binary(node, kind) || node->inputs[0].shape != node->inputs[1].shape) return nullptr;
  return &node->inputs[same_view(node->inputs[0], x) ? 1 : 0];
}

// Takes in an activation or a residual after a single projection `y`.
void absorb_epilogue(const Dataflow& flow, Tensor& y, step::Linear& linear, Members& members) {
  const Node* next = flow.sole_reader(y);
  if (const auto* unary = activation_of(next)) {
    linear.activation = unary->kind;
  } else if (const Tensor* residual = other_input(next, Kind::add, y); residual != nullptr && residual->is_dense()) {
    linear.residual = flow.operand(*residual);
  } else {
    return;
  }
  members.push_back(next);
  y = next->output;
}

// Takes in activation(y[gate]) * y[1 - gate].
bool absorb_gate(const Dataflow& flow, std::vector<Tensor>& y, size_t gate, step::Linear& linear, Members& members) {
  const Node* activation = flow.sole_reader(y[gate]);
  const auto* unary = activation_of(activation);
  if (unary == nullptr) return false;
  const Node* product = flow.sole_reader(activation->output);
  if (other_input(product, Kind::mul, activation->output) == nullptr || flow.sole_reader(y[1 - gate]) != product) {
    return false;
  }
  if (gate == 1) std::swap(linear.projections[0], linear.projections[1]);
  linear.activation = unary->kind;
  members.insert(members.end(), {activation, product});
  y = {product->output};
  return true;
}

}  // namespace

std::optional<Match> match_self_attention(const Dataflow& flow, const Node& attention) {
  const auto* parameters = op_of<op::Attention>(&attention);
  if (parameters == nullptr) return std::nullopt;
  const std::vector<Tensor>& in = attention.inputs;
  const Node* key_append = flow.last_writer(in[1]);
  const Node* value_append = flow.last_writer(in[2]);
  const auto appends = [&](const Node* node) {
    return op_of<op::CacheAppend>(node) != nullptr && node < &attention && has_dense_heads(node->inputs[0]) &&
           node->inputs[0].shape[2] == in[0].shape[2];
  };
  if (!appends(key_append) || !appends(value_append) || key_append == value_append) return std::nullopt;
  const Tensor& slots = key_append->inputs[1];
  const bool dense = has_dense_heads(in[0]) && std::all_of(in.begin() + 1, in.end(), is_dense) && slots.is_dense();
  if (!dense || !attention.output.is_dense() || !same_view(slots, value_append->inputs[1])) return std::nullopt;

  Members members;
  members.reserve(kMaxMembers);
  members.insert(members.end(), {key_append, value_append, &attention});
  Tensor q = in[0];
  Tensor k = key_append->inputs[0];
  step::SelfAttention fused{.op = *parameters};
  fused.rope = absorb_rope(flow, q, k, in[3], members);
  fused.q_norm = absorb_norm(flow, q, 1, has_dense_heads, members);
  fused.k_norm = absorb_norm(flow, k, 1, has_dense_heads, members);
  fused.q = flow.operand(q);
  fused.k = flow.operand(k);
  fused.v = flow.operand(value_append->inputs[0]);
  fused.key_cache = flow.operand(in[1]);
  fused.value_cache = flow.operand(in[2]);
  fused.slots = flow.operand(slots);
  fused.sequences = {flow.operand(in[3]), flow.operand(in[4]), flow.operand(in[5]), flow.operand(in[6])};
  fused.output = flow.operand(attention.output);
  if (in.size() == 8) fused.sinks = flow.operand(in[7]);
  return Match{fused, std::move(members)};
}

std::optional<Match> match_linear(const Dataflow& flow, const Node& product, Reach reach) {
  if (!is_weight_product(flow, &product)) return std::nullopt;
  const Members products = reach == Reach::shared ? products_sharing_input(flow, product) : Members{&product};

  Members members;
  members.reserve(kMaxMembers);
  step::Linear linear;
  Tensor input = product.inputs[1];
  if (reach == Reach::shared) linear.norm = absorb_norm(flow, input, products.size(), is_dense, members);
  linear.input = flow.operand(input);

  std::vector<Tensor> y;
  y.reserve(products.size());
  linear.projections.reserve(products.size());
  for (const Node* node : products) {
    members.push_back(node);
    linear.projections.push_back({flow.operand(node->inputs[0])});
    const Node* next = flow.sole_reader(node->output);
    if (applies_vector(flow, next, Kind::add)) {
      members.push_back(next);
      linear.projections.back().bias = flow.operand(next->inputs[1]);
    }
    y.push_back(members.back()->output);
  }
  if (y.size() == 1) {
    absorb_epilogue(flow, y[0], linear, members);
  } else if (y.size() == 2 && !absorb_gate(flow, y, 0, linear, members)) {
    absorb_gate(flow, y, 1, linear, members);
  }

  if (!std::ranges::all_of(y, is_dense)) return std::nullopt;
  for (const Tensor& output : y) linear.outputs.push_back(flow.operand(output));
  return Match{std::move(linear), std::move(members)};
}

std::optional<Match> match_normalize(const Dataflow& flow, const Node& norm) {
  const auto* parameters = op_of<op::Norm>(&norm);
  if (parameters == nullptr || flow.fused_at(&norm) != nullptr) return std::nullopt;
  const Node* scale = flow.sole_reader(norm.output);
  if (!applies_vector(flow, scale, Kind::mul)) return std::nullopt;

  Members members{&norm, scale};
  step::ScaledNorm scaled{*parameters, flow.operand(scale->inputs[1])};
  if (const Node* shift = flow.sole_reader(scale->output); applies_vector(flow, shift, Kind::add)) {
    scaled.bias = flow.operand(shift->inputs[1]);
    members.push_back(shift);
  }
  const Tensor& output = members.back()->output;
  if (!norm.inputs[0].is_dense() || !output.is_dense()) return std::nullopt;
  return Match{step::Normalize{scaled, flow.operand(norm.inputs[0]), flow.operand(output)}, std::move(members)};
}

}  // namespace wayra
