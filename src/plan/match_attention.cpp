#include <algorithm>

#include "plan/matching.h"

namespace wayra::matching {
namespace {

constexpr size_t kSinks = 7;  // among Attention's inputs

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

}  // namespace

std::optional<Match> match_self_attention(const Dataflow& flow, const Node& node) {
  const auto* parameters = op_of<op::Attention>(&node);
  if (parameters == nullptr) return std::nullopt;
  const std::vector<Tensor>& in = node.inputs;
  const Node* key_append = flow.last_writer(in[1]);
  const Node* value_append = flow.last_writer(in[2]);
  const auto appends = [&](const Node* append) {
    return op_of<op::CacheAppend>(append) != nullptr && append < &node && has_dense_heads(append->inputs[0]) &&
           append->inputs[0].shape[2] == in[0].shape[2];
  };
  if (!appends(key_append) || !appends(value_append) || key_append == value_append) return std::nullopt;
  const Tensor& slots = key_append->inputs[1];
  const bool dense = has_dense_heads(in[0]) && slots.is_dense() &&
                     std::all_of(in.begin() + 1, in.end(), [](const Tensor& x) { return x.is_dense(); });
  if (!dense || !node.output.is_dense() || !same_view(slots, value_append->inputs[1])) return std::nullopt;

  Members members{key_append, value_append, &node};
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
  fused.output = flow.operand(node.output);
  if (in.size() > kSinks) fused.sinks = flow.operand(in[kSinks]);
  return Match{fused, std::move(members)};
}

}  // namespace wayra::matching
