#include <algorithm>

#include "plan/matching.h"

namespace wayra::matching {
namespace {

using Link = step::RowChain::Link;

bool has_dense_rows(const Dataflow& flow, const Tensor& x) {
  return x.type == Type::F32 && x.shape.rank() <= 2 && (x.strides[0] == 1 || x.shape[0] == 1) &&
         !is_loaded_weight(flow, x);
}

std::optional<Link> binary_link(const Dataflow& flow, const Node& node, const Tensor& y, Members& members) {
  Tensor operand = node.inputs[same_view(node.inputs[0], y) ? 1 : 0];
  const Node* writer = flow.hideable_writer(operand);
  const bool sigmoid = is_unary(writer, op::Unary::Kind::sigmoid) && has_dense_rows(flow, writer->inputs[0]);
  if (sigmoid) operand = writer->inputs[0];
  const auto fits = [&](int axis) { return operand.shape[axis] == 1 || operand.shape[axis] == y.shape[axis]; };
  if (!has_dense_rows(flow, operand) || !fits(0) || !fits(1)) return std::nullopt;
  if (sigmoid) members.push_back(writer);
  return Link{node.op, flow.operand(operand), sigmoid};
}

// What `node` does to `y`.
std::optional<Link> take_link(const Dataflow& flow, const Node& node, const Tensor& y, bool may_have_operand,
                              Members& members) {
  using enum op::Unary::Kind;
  if (node.output.shape != y.shape || !has_dense_rows(flow, node.output)) return std::nullopt;
  if (is_binary(&node, Kind::add) || is_binary(&node, Kind::mul)) {
    return may_have_operand ? binary_link(flow, node, y, members) : std::nullopt;
  }
  const auto* norm = op_of<op::Norm>(&node);
  const auto is_kind = [&](op::Unary::Kind kind) { return is_unary(&node, kind); };
  const bool fits = (norm != nullptr && !norm->centered) ||
                    std::ranges::any_of(std::array{scale, silu, gelu, gelu_erf, sigmoid}, is_kind);
  return fits ? std::optional(Link{node.op}) : std::nullopt;
}

}  // namespace

std::optional<Match> match_row_chain(const Dataflow& flow, const Node& node) {
  if (flow.fused_at(&node) != nullptr || node.inputs.empty() || !has_dense_rows(flow, node.inputs[0])) {
    return std::nullopt;
  }
  Members members;
  Tensor y = node.inputs[0];
  step::RowChain chain{.input = flow.operand(y)};
  int operands = 0;
  for (const Node* next = &node; next != nullptr && chain.links.size() < step::RowChain::kMaxLinks;
       next = flow.sole_reader(y)) {
    const std::optional<Link> link = take_link(flow, *next, y, operands < step::RowChain::kMaxOperands, members);
    if (!link) break;
    operands += link->operand ? 1 : 0;
    chain.links.push_back(*link);
    members.push_back(next);
    y = next->output;
  }
  chain.output = flow.operand(y);
  // A single op is worth it only where another step follows.
  if (chain.links.size() < (chain.output.temporary ? 1 : 2)) return std::nullopt;
  return Match{std::move(chain), std::move(members)};
}

}  // namespace wayra::matching
