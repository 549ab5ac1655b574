#include <algorithm>

#include "plan/matching.h"

namespace wayra::matching {
namespace {

constexpr size_t kMaxProjections = 3;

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

// Takes in an activation or a residual after a single projection `y`.
void absorb_epilogue(const Dataflow& flow, Tensor& y, step::Linear& linear, Members& members) {
  const Node* next = flow.sole_reader(y);
  linear.activation = activation_of(next);
  if (linear.activation) {
    members.push_back(next);
    y = next->output;
  } else {
    linear.residual = absorb_residual(flow, y, members);
  }
}

// Takes in activation(y[gate]) * y[1 - gate].
bool absorb_gate(const Dataflow& flow, std::vector<Tensor>& y, size_t gate, step::Linear& linear, Members& members) {
  const Node* activation = flow.sole_reader(y[gate]);
  if (!activation_of(activation)) return false;
  const Node* product = flow.sole_reader(activation->output);
  if (other_input(product, Kind::mul, activation->output) == nullptr || flow.sole_reader(y[1 - gate]) != product) {
    return false;
  }
  if (gate == 1) std::swap(linear.projections[0], linear.projections[1]);
  linear.activation = activation_of(activation);
  members.insert(members.end(), {activation, product});
  y = {product->output};
  return true;
}

}  // namespace

std::optional<Match> match_linear(const Dataflow& flow, const Node& node, Reach reach) {
  if (!is_weight_product(flow, &node)) return std::nullopt;
  const Members products = reach == Reach::shared ? products_sharing_input(flow, node) : Members{&node};

  Members members;
  step::Linear linear;
  Tensor input = node.inputs[1];
  if (reach == Reach::shared) linear.norm = absorb_norm(flow, input, products.size(), is_dense_f32, members);
  linear.input = flow.operand(input);

  std::vector<Tensor> y;
  for (const Node* product : products) {
    members.push_back(product);
    linear.projections.push_back({flow.operand(product->inputs[0])});
    const Node* next = flow.sole_reader(product->output);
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

  if (!std::ranges::all_of(y, is_dense_f32)) return std::nullopt;
  for (const Tensor& output : y) linear.outputs.push_back(flow.operand(output));
  return Match{std::move(linear), std::move(members)};
}

std::optional<Match> match_normalize(const Dataflow& flow, const Node& node, bool with_residual) {
  if (flow.fused_at(&node) != nullptr) return std::nullopt;
  Members members;
  Tensor y;
  const std::optional<step::ScaledNorm> norm = absorb_norm_after(flow, node, y, members);
  if (!norm || !is_dense_f32(node.inputs[0]) || !is_dense_f32(y)) return std::nullopt;
  const std::optional<Operand> residual = with_residual ? absorb_residual(flow, y, members) : std::nullopt;
  if (with_residual && !residual) return std::nullopt;
  return Match{step::Normalize{*norm, flow.operand(node.inputs[0]), flow.operand(y), residual}, std::move(members)};
}

}  // namespace wayra::matching
