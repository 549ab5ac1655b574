#include <algorithm>
#include <span>

#include "plan/matching.h"

namespace wayra::matching {
namespace {

using Unary = op::Unary::Kind;

// Where the inputs of DeltaRule and ShortConvolution begin that say how states are found.
constexpr size_t kRuleRecurrence = 5, kConvolutionRecurrence = 2;

bool has_dense_rows(const Tensor& x) { return x.type == Type::F32 && (x.strides[0] == 1 || x.shape[0] == 1); }

// If `x` is that function of a tensor and nothing else reads it, moves `x` back to that tensor.
bool absorb_unary(const Dataflow& flow, Tensor& x, Unary kind, Members& members) {
  const Node* node = flow.hideable_writer(x);
  if (!is_unary(node, kind)) return false;
  members.push_back(node);
  x = node->inputs[0];
  return true;
}

// The same for a sum or product with a vector, which it gives.
std::optional<Operand> absorb_vector(const Dataflow& flow, Tensor& x, Kind kind, Members& members) {
  const Node* node = flow.hideable_writer(x);
  if (!applies_vector(flow, node, kind)) return std::nullopt;
  members.push_back(node);
  x = node->inputs[0];
  return flow.operand(node->inputs[1]);
}

// The convolution whose activation holds q, k and v side by side, and nothing else.
const Node* absorb_convolution(const Dataflow& flow, const Node& rule, Members& members) {
  const std::span parts(rule.inputs.data(), 3);
  int64_t channels = 0;
  for (const Tensor& part : parts) channels += part.shape[0] * part.shape[1];
  const Tensor whole{Layout::dense(Type::F32, {channels, parts[0].shape[2]}), parts[0].graph, parts[0].value};
  const Node* activation = flow.hideable_writer(whole, parts.size());
  if (!is_unary(activation, Unary::silu)) return nullptr;
  Tensor expected = whole;
  for (const Tensor& part : parts) {
    expected.shape = part.shape;
    expected.strides = {1, part.shape[0], channels};
    if (!same_view(part, expected)) return nullptr;
    expected.offset += part.shape[0] * part.shape[1];
  }

  const Node* convolution = flow.hideable_writer(activation->inputs[0]);
  if (op_of<op::ShortConvolution>(convolution) == nullptr) return nullptr;
  const std::span rest = std::span(convolution->inputs).subspan(1);
  if (!has_dense_rows(convolution->inputs[0]) || !std::ranges::all_of(rest, &Tensor::is_dense)) return nullptr;
  for (size_t i = 0; i < 3; ++i) {
    if (!same_view(convolution->inputs[kConvolutionRecurrence + i], rule.inputs[kRuleRecurrence + i])) return nullptr;
  }
  members.insert(members.end(), {convolution, activation});
  return convolution;
}

bool absorb_decay_and_beta(const Dataflow& flow, const Node& rule, step::DeltaNet& net, Members& members) {
  Tensor decay = rule.inputs[3];
  Tensor beta = rule.inputs[4];
  const std::optional<Operand> rate = absorb_vector(flow, decay, Kind::mul, members);
  if (!rate || !absorb_unary(flow, decay, Unary::softplus, members)) return false;
  const std::optional<Operand> bias = absorb_vector(flow, decay, Kind::add, members);
  if (!bias || !absorb_unary(flow, beta, Unary::sigmoid, members)) return false;
  net.decay = flow.operand(decay);
  net.beta = flow.operand(beta);
  net.decay_bias = *bias;
  net.decay_rate = *rate;
  return has_dense_rows(decay) && has_dense_rows(beta);
}

bool absorb_gated_norm(const Dataflow& flow, const Node& rule, step::DeltaNet& net, Members& members) {
  const Node* next = flow.sole_reader(rule.output);
  Tensor y;
  const std::optional<step::ScaledNorm> norm =
      next != nullptr ? absorb_norm_after(flow, *next, y, members) : std::nullopt;
  if (!norm) return false;
  const Node* product = flow.sole_reader(y);
  const Tensor* other = other_input(product, Kind::mul, y);
  if (other == nullptr) return false;
  Tensor gate = *other;
  if (!absorb_unary(flow, gate, Unary::silu, members)) return false;
  members.push_back(product);
  net.norm = *norm;
  net.gate = flow.operand(gate);
  net.output = flow.operand(product->output);
  return has_dense_heads(gate) && product->output.is_dense();
}

}  // namespace

std::optional<Match> match_delta_net(const Dataflow& flow, const Node& node) {
  const auto* parameters = op_of<op::DeltaRule>(&node);
  if (parameters == nullptr || !node.inputs.back().is_dense()) return std::nullopt;
  Members members{&node};
  step::DeltaNet net{.op = *parameters};
  const Node* convolution = absorb_convolution(flow, node, members);
  if (convolution == nullptr || !absorb_decay_and_beta(flow, node, net, members) ||
      !absorb_gated_norm(flow, node, net, members)) {
    return std::nullopt;
  }
  const auto input = [&](size_t index) { return flow.operand(node.inputs[index]); };
  net.mixed = flow.operand(convolution->inputs[0]);
  net.taps = flow.operand(convolution->inputs[1]);
  net.recurrence = {input(kRuleRecurrence), input(kRuleRecurrence + 1), input(kRuleRecurrence + 2)};
  net.convolution_states = flow.operand(convolution->inputs.back());
  net.states = flow.operand(node.inputs.back());
  return Match{net, std::move(members)};
}

}  // namespace wayra::matching
