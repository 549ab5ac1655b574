#include "backends/cuda/arguments.h"

#include <algorithm>
#include <numbers>

#include "backends/cuda/general.h"

namespace wayra::cuda {
namespace {

int extent(const Operand& operand, int axis) { return static_cast<int>(operand.shape[axis]); }

const float* floats(const std::optional<Operand>& operand) { return operand ? operand->data<float>() : nullptr; }

RowNorm resolve(const std::optional<step::ScaledNorm>& norm) {
  if (!norm) return {};
  return {norm->weight.data<float>(), floats(norm->bias), norm->op.epsilon, norm->op.centered};
}

Activation resolve(op::Unary::Kind kind) {
  constexpr float kGelu = 1.59576912F;  // 2 * sqrt(2 / pi)
  Activation activation{{1}};
  if (kind == op::Unary::Kind::gelu) activation = {{kGelu, kGelu * 0.044715F}};
  // Fitted to the normal distribution's logit: the result is within 4e-6 of the exact one.
  if (kind == op::Unary::Kind::gelu_erf)
    activation = {{1.59565496e+00F, 7.29402462e-02F, -2.51159049e-04F, -6.08963522e-05F, 2.22312616e-06F}};
  for (float& term : activation.terms) term *= -std::numbers::log2e_v<float>;
  return activation;
}

bool is_aligned(const Operand& operand) { return operand.offset % 16 == 0; }

bool supports(const step::Plain& plain) {
  if (std::holds_alternative<op::Sample>(plain.op)) return plain.inputs[0].shape[0] <= kMaxExtent;
  if (takes_tiled_matrix(plain)) {
    return std::holds_alternative<op::GetRows>(plain.op) || plain.output.shape.rows() <= kMaxExtent;
  }
  return General::supports(plain);
}

bool supports(const step::Linear& linear) {
  const auto& projections = linear.projections;
  if (linear.activation == op::Unary::Kind::tanh) return false;
  // One loop decodes both weights of a gated step.
  if (linear.activation && projections.front().weight.type != projections.back().weight.type) return false;
  return linear.input.shape[1] <= kMaxExtent &&
         std::ranges::all_of(projections, [](const auto& projection) { return is_tiled(projection.weight); });
}

bool supports(const step::Normalize& /*normalize*/) { return true; }
bool supports(const step::Experts& /*experts*/) { return false; }
bool supports(const step::DeltaNet& /*net*/) { return false; }

bool supports(const step::SelfAttention& attention) {
  const auto is_rms = [](const auto& norm) { return !norm || (!norm->op.centered && !norm->bias); };
  const int64_t size = attention.q.shape[0];
  if (attention.sinks || attention.op.soft_cap != 0 || attention.v.shape[0] != size) return false;
  return attention.key_cache.type == Type::F16 && attention.value_cache.type == Type::F16 && size % 8 == 0 &&
         size <= kMaxHeadSize && attention.q.shape.rows() <= kMaxExtent && is_rms(attention.q_norm) &&
         is_rms(attention.k_norm) && is_aligned(attention.key_cache) && is_aligned(attention.value_cache) &&
         is_aligned(attention.output);
}

}  // namespace

bool takes_tiled_matrix(const step::Plain& plain) {
  const bool is_tuned = std::holds_alternative<op::MatMul>(plain.op) || std::holds_alternative<op::GetRows>(plain.op);
  return is_tuned && is_tiled(plain.inputs[0]) && plain.inputs[0].shape.rank() <= 2;
}

bool is_supported(const Step& step) {
  return std::visit([](const auto& typed) { return supports(typed); }, step);
}

LinearArguments resolve(const step::Linear& linear) {
  LinearArguments result{.input = linear.input.data<float>(),
                         .tokens = extent(linear.input, 1),
                         .norm = resolve(linear.norm),
                         .count = static_cast<int>(linear.projections.size()),
                         .activated = linear.activation.has_value(),
                         .activation = linear.activation ? resolve(*linear.activation) : Activation{},
                         .residual = floats(linear.residual)};
  for (size_t i = 0; i < linear.projections.size(); ++i) {
    result.projections[i] = {tiled_matrix(linear.projections[i].weight), floats(linear.projections[i].bias),
                             i < linear.outputs.size() ? linear.outputs[i].data<float>() : nullptr};
  }
  return result;
}

AttentionArguments resolve(const step::SelfAttention& attention) {
  const auto source = [](const Operand& x, const std::optional<step::ScaledNorm>& norm) {
    return AttentionArguments::Source{x.data<float>(), x.strides[2], resolve(norm)};
  };
  const Sequences<Operand>& sequences = attention.sequences;
  AttentionArguments result{.q = source(attention.q, attention.q_norm),
                            .k = source(attention.k, attention.k_norm),
                            .v = source(attention.v, std::nullopt),
                            .head_size = extent(attention.q, 0),
                            .heads = extent(attention.q, 1),
                            .cache_heads = extent(attention.k, 1),
                            .tokens = extent(attention.q, 2),
                            .sequence_count = extent(sequences.page_starts, 0),
                            .group = extent(attention.q, 1) / extent(attention.k, 1),
                            .op = attention.op,
                            .key_cache = attention.key_cache.data<uint16_t>(),
                            .value_cache = attention.value_cache.data<uint16_t>(),
                            .slots = attention.slots.data<int32_t>(),
                            .sequences = {sequences.positions.data<int32_t>(), sequences.row_starts.data<int32_t>(),
                                          sequences.page_starts.data<int32_t>(), sequences.pages.data<int32_t>()},
                            .output = attention.output.data<float>()};
  if (attention.rope) {
    result.rope = attention.rope->op;
    result.frequencies = attention.rope->frequencies.data<float>();
    result.pairs = extent(attention.rope->frequencies, 0);
  }
  return result;
}

}  // namespace wayra::cuda
