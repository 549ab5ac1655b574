#include "backends/cuda/arguments.h"

#include <algorithm>
#include <numbers>

#include "backends/cuda/general.h"
#include "backends/cuda/routing.h"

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
  if (kind == op::Unary::Kind::gelu_quick) activation = {{1.702F}};
  // Fitted to the normal distribution's logit: the result is within 4e-6 of the exact one.
  if (kind == op::Unary::Kind::gelu_erf)
    activation = {{1.59565496e+00F, 7.29402462e-02F, -2.51159049e-04F, -6.08963522e-05F, 2.22312616e-06F}};
  for (float& term : activation.terms) term *= -std::numbers::log2e_v<float>;
  return activation;
}

RowChainArguments::Link resolve(const step::RowChain::Link& link) {
  using Kind = RowChainArguments::Link::Kind;
  if (const auto* norm = std::get_if<op::Norm>(&link.op)) return {.kind = Kind::norm, .a = norm->epsilon};
  if (const auto* binary = std::get_if<op::Binary>(&link.op)) {
    return {binary->kind == op::Binary::Kind::add ? Kind::add : Kind::multiply, link.sigmoid};
  }
  const auto& unary = std::get<op::Unary>(link.op);
  if (unary.kind == op::Unary::Kind::scale) return {.kind = Kind::scale, .a = unary.a, .b = unary.b};
  return {unary.kind == op::Unary::Kind::sigmoid ? Kind::sigmoid : Kind::activate};
}

bool activates(const step::RowChain::Link& link) {
  return resolve(link).kind == RowChainArguments::Link::Kind::activate;
}

bool is_aligned(const Operand& operand) { return operand.offset % 16 == 0; }

bool is_expert_stack(const Operand& stack) {
  return is_tiled(stack) && stack.shape[1] % kTileRows == 0 && stack.shape[2] <= kMaxExperts && stack.shape[3] == 1;
}

bool can_be_tiled(const Operand& weight) {
  return is_weight(weight) && weight.shape[0] <= kMaxExtent && weight.shape.rows() <= kMaxExtent;
}

bool supports(const step::Plain& plain) {
  if (takes_tiled_stack(plain) || is_tuned_attention(plain)) return true;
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
         std::ranges::any_of(projections, is_tiled, &step::Linear::Projection::weight) &&
         std::ranges::all_of(projections, can_be_tiled, &step::Linear::Projection::weight);
}

bool supports(const step::Normalize& /*normalize*/) { return true; }

int used_experts(const step::Experts& experts) {
  const auto* router = std::get_if<step::Experts::Router>(&experts.routing);
  return router != nullptr ? router->used : extent(std::get<step::Experts::Choice>(experts.routing).ids, 0);
}

bool supports(const step::Experts& experts) {
  const auto* router = std::get_if<step::Experts::Router>(&experts.routing);
  if (router != nullptr && (router->used > Router::kMaxUsed || experts.down.weight.shape[2] > Router::kMaxExperts ||
                            !can_be_tiled(router->logits.weight))) {
    return false;
  }
  return experts.activation != op::Unary::Kind::tanh && experts.gate.weight.type == experts.up.weight.type &&
         is_expert_stack(experts.gate.weight) && is_expert_stack(experts.down.weight) &&
         experts.input.shape[1] * used_experts(experts) <= kMaxSlots;
}

bool supports(const step::RowChain& chain) {
  const Shape& shape = chain.output.shape;
  const auto fits = [](const Operand& x) {
    const bool aligned = x.shape[0] == 1 || (is_aligned(x) && (x.shape[1] == 1 || x.strides[1] % 4 == 0));
    return aligned && x.strides[1] >= 0 && x.strides[1] <= kMaxExtent;
  };
  int64_t floats = shape[0];
  for (const auto& link : chain.links) {
    if (link.operand && !fits(*link.operand)) return false;
    if (link.operand) floats += shape[0];
  }
  return shape[0] % 4 == 0 && shape[0] <= RowChainArguments::kMaxWidth &&
         std::ranges::count_if(chain.links, activates) <= 1 && shape[1] <= RowChainArguments::kMaxRows &&
         floats <= RowChainArguments::kMaxFloats && fits(chain.input) && fits(chain.output);
}

bool is_rms(const std::optional<step::ScaledNorm>& norm) { return !norm || (!norm->op.centered && !norm->bias); }

bool supports(const step::DeltaNet& net) {
  const Shape& state = net.states.shape;
  return state[0] <= kMaxDeltaSize && state[1] <= kMaxDeltaSize && state[2] <= kMaxGridRows && is_rms(net.norm) &&
         state[0] % 4 == 0 && is_aligned(net.states) && is_aligned(net.output) && net.taps.shape[0] <= kMaxTaps &&
         net.mixed.shape[0] < kMaxExtent / 2 && net.output.shape.rows() <= kMaxExtent;
}

// Its values reach the tensor cores as f16, so an F32 cache is left to the general kernel.
bool is_tuned_cache(const Operand& cache, int most_size) {
  const Shape& shape = cache.shape;
  const bool even = cache.strides[0] == 1 && cache.strides[1] <= kMaxExtent / kPageTokens &&
                    (shape[2] == 1 || cache.strides[2] == cache.strides[1] * kPageTokens) &&
                    (shape[3] == 1 || cache.strides[3] == cache.strides[1] * kPageTokens * shape[2]);
  const bool aligned = is_quantized(cache.type) || (is_aligned(cache) && cache.strides[1] % 8 == 0);
  return cache.type != Type::F32 && even && aligned && shape[0] % 8 == 0 && shape[0] <= most_size;
}

bool has_attention_kernel(const op::Attention& op, const Operand& q, const Operand& keys, const Operand& values,
                          const Operand& output, bool latent = false) {
  // The prefill kernel for wider heads needs more shared memory than some GPUs have.
  const bool always_fits = !latent && std::max(keys.shape[0], values.shape[0]) <= kMaxCommonHeadSize;
  return is_tuned_cache(keys, kMaxKeySize) && is_tuned_cache(values, kMaxValueSize) && is_aligned(output) &&
         q.shape.rows() <= kMaxExtent && (always_fits || suits_decode_kernel(op, q.shape[2]));
}

bool has_aligned_heads(const Operand& x) {
  return is_aligned(x) && (x.shape[1] == 1 || x.strides[1] % 4 == 0) && (x.shape[2] == 1 || x.strides[2] % 4 == 0);
}

bool supports(const step::SelfAttention& attention) {
  if (const auto& latent = attention.latent;
      latent &&
      (attention.key_cache.type != Type::F16 || attention.q.shape[0] > kMaxTurnedSize || !attention.k_norm ||
       !is_aligned(attention.k_norm->weight) || !has_aligned_heads(latent->q) || !has_aligned_heads(latent->k))) {
    return false;
  }
  return is_rms(attention.q_norm) && is_rms(attention.k_norm) && !(attention.v_norm && attention.v_norm->centered) &&
         has_attention_kernel(attention.op, attention.q, attention.key_cache, attention.value_cache, attention.output,
                              attention.latent.has_value());
}

AttentionArguments::Source source_of(const Operand& x, const std::optional<step::ScaledNorm>& norm = std::nullopt) {
  return {x.data<float>(), x.strides[2], x.strides[1], resolve(norm), norm.has_value()};
}

AttentionArguments resolve(const op::Attention& op, const Operand& q, const Operand& keys, const Operand& values,
                           const Sequences<Operand>& sequences, const Operand& output) {
  const auto cache = [](const Operand& x) {
    const bool has_whole_words =
        is_quantized(x.type) && x.offset % 4 == 0 && x.shape[0] % 64 == 0 && x.strides[1] % 64 == 0;
    return AttentionArguments::Cache{x.data<std::byte>(),
                                     x.type,
                                     extent(x, 0),
                                     static_cast<int>(byte_size(x.type, x.strides[1])),
                                     static_cast<int>(byte_size(x.type, x.shape[0])),
                                     has_whole_words};
  };
  return {.q = source_of(q),
          .caches = {cache(keys), cache(values)},
          .heads = extent(q, 1),
          .cache_heads = extent(keys, 2),
          .tokens = extent(q, 2),
          .sequence_count = extent(sequences.page_starts, 0),
          .group = extent(q, 1) / extent(keys, 2),
          .op = op,
          .sequences = {sequences.positions.data<int32_t>(), sequences.row_starts.data<int32_t>(),
                        sequences.page_starts.data<int32_t>(), sequences.pages.data<int32_t>()},
          .output = output.data<float>()};
}

}  // namespace

bool takes_tiled_matrix(const step::Plain& plain) {
  const bool is_tuned = std::holds_alternative<op::MatMul>(plain.op) || std::holds_alternative<op::GetRows>(plain.op);
  return is_tuned && is_tiled(plain.inputs[0]) && plain.inputs[0].shape.rank() <= 2;
}

bool takes_tiled_stack(const step::Plain& plain) {
  const Shape& result = plain.output.shape;
  const bool routed = std::holds_alternative<op::ExpertMatMul>(plain.op);
  const bool batched = std::holds_alternative<op::MatMul>(plain.op) && plain.inputs[0].shape[2] > 1 &&
                       result[2] == plain.inputs[0].shape[2] && result[3] == 1;
  return (routed || batched) && is_expert_stack(plain.inputs[0]) && result.rows() <= kMaxSlots;
}

bool is_tuned_attention(const step::Plain& plain) {
  const auto* op = std::get_if<op::Attention>(&plain.op);
  const auto& in = plain.inputs;
  return op != nullptr && in[0].strides[0] == 1 && plain.output.is_dense() &&
         std::all_of(in.begin() + 3, in.end(), [](const Operand& x) { return x.is_dense(); }) &&
         has_attention_kernel(*op, in[0], in[1], in[2], plain.output);
}

bool is_supported(const Gpu& gpu, const Step& step) {
  // A chain rounds in its own way, and the size of the batch decides whether there is one.
  if (gpu.deterministic && std::holds_alternative<step::RowChain>(step)) return false;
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
    result.projections[i].matrix.rows = extent(linear.projections[i].weight, 1);  // the first of a stack
  }
  return result;
}

std::pair<LinearArguments, ExpertProduct> resolve(const step::Experts& experts) {
  LinearArguments gated = resolve(step::Linear{.input = experts.input,
                                               .norm = experts.norm,
                                               .projections = {experts.gate, experts.up},
                                               .activation = experts.activation.value_or(op::Unary::Kind::gelu_quick)});
  gated.activation.clamped = !experts.activation;
  const step::Linear down{
      .input = experts.input, .projections = {experts.down}, .residual = experts.residual, .outputs = {experts.output}};
  ExpertSlots slots{.count = gated.tokens * used_experts(experts),
                    .experts = extent(experts.down.weight, 2),
                    .slots_per_output = used_experts(experts),
                    .input_stride = extent(experts.down.weight, 0),
                    .output_stride = extent(experts.down.weight, 1)};
  if (const auto* choice = std::get_if<step::Experts::Choice>(&experts.routing)) {
    slots.ids = choice->ids.data<int32_t>(), slots.weights = choice->weights.data<float>();
  }
  return {gated, {resolve(down), slots}};
}

RowChainArguments resolve(const step::RowChain& chain) {
  const auto row_stride = [](const Operand& x) { return x.shape[1] == 1 ? 0 : static_cast<int>(x.strides[1]); };
  RowChainArguments result{.width = extent(chain.output, 0),
                           .rows = extent(chain.output, 1),
                           .output = chain.output.data<float>(),
                           .output_stride = row_stride(chain.output)};
  const auto add_source = [&](const Operand& x) {
    result.sources[result.source_count++] = {x.data<float>(), row_stride(x), x.shape[0] > 1};
  };
  add_source(chain.input);
  for (const auto& link : chain.links) {
    if (link.operand) add_source(*link.operand);
    if (activates(link)) result.activation = resolve(std::get<op::Unary>(link.op).kind);
    result.links[result.link_count++] = resolve(link);
  }
  return result;
}

Router resolve(const step::Experts::Router& router, const float* logits) {
  return {logits,        extent(router.logits.weight, 1), router.used, router.among_all,
          router.factor, floats(router.factors)};
}

DeltaNetArguments resolve(const step::DeltaNet& net) {
  const auto rows = [](const Operand& x, int axis) {
    return DeltaNetArguments::Rows{x.data<float>(), x.strides[axis]};
  };
  const int key_size = extent(net.states, 1);
  const int value_channels = extent(net.output, 0) * extent(net.output, 1);
  const auto& [row_starts, loads, saves] = net.recurrence;
  return {.op = net.op,
          .key_size = key_size,
          .value_size = extent(net.output, 0),
          .key_heads = (extent(net.mixed, 0) - value_channels) / 2 / key_size,
          .heads = extent(net.output, 1),
          .tokens = extent(net.output, 2),
          .sequences = extent(loads, 0),
          .tap_count = extent(net.taps, 0),
          .taps = net.taps.data<float>(),
          .convolution_states = net.convolution_states.data<float>(),
          .mixed = rows(net.mixed, 1),
          .decay = rows(net.decay, 1),
          .beta = rows(net.beta, 1),
          .gate = rows(net.gate, 2),
          .decay_bias = net.decay_bias.data<float>(),
          .decay_rate = net.decay_rate.data<float>(),
          .norm = resolve(std::optional(net.norm)),
          .recurrence = {row_starts.data<int32_t>(), loads.data<int32_t>(), saves.data<int32_t>()},
          .states = net.states.data<float>(),
          .state_floats = static_cast<size_t>(net.states.shape.elements()),
          .output = net.output.data<float>()};
}

AttentionArguments resolve_attention(const step::Plain& plain) {
  constexpr size_t kSinks = 7;
  const auto& in = plain.inputs;
  AttentionArguments result =
      resolve(std::get<op::Attention>(plain.op), in[0], in[1], in[2], {in[3], in[4], in[5], in[6]}, plain.output);
  result.sinks = in.size() > kSinks ? in[kSinks].data<float>() : nullptr;
  return result;
}

AttentionArguments resolve(const step::SelfAttention& attention) {
  AttentionArguments result = resolve(attention.op, attention.q, attention.key_cache, attention.value_cache,
                                      attention.sequences, attention.output);
  result.q = source_of(attention.q, attention.q_norm);
  result.sinks = floats(attention.sinks);
  if (attention.appends) result.slots = attention.slots.data<int32_t>();
  if (attention.latent) {
    result.k = source_of(attention.k);
    result.latent_q = source_of(attention.latent->q);
    result.latent_k = source_of(attention.latent->k, attention.k_norm);
  } else if (attention.appends) {
    result.k = source_of(attention.k, attention.k_norm);
    result.v = source_of(attention.v);
    if (attention.v_norm) result.v.normed = true, result.v.norm.epsilon = attention.v_norm->epsilon;
  }
  if (attention.rope) {
    result.rope = attention.rope->op;
    result.frequencies = attention.rope->frequencies.data<float>();
    result.pairs = extent(attention.rope->frequencies, 0);
  }
  return result;
}

}  // namespace wayra::cuda
