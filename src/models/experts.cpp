#include "models/experts.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace wayra {
namespace layer {
namespace {

// The elements of each row of `x` that the same row of `ids` names.
Tensor gather(const Tensor& x, const Tensor& ids) {
  return reshape(get_rows(reshape(x, {1, x.shape[0], x.shape[1], x.shape[2]}), ids), ids.shape);
}

// `scores`, with -infinity outside the best groups. A group counts by its best expert, or with sigmoid scores by two.
Tensor within_best_groups(const Router& router, const Tensor& scores) {
  const int64_t tokens = scores.shape[1];
  const Tensor grouped = reshape(scores, {scores.shape[0] / router.groups, router.groups, tokens});
  const Tensor best =
      gather(grouped, top_k(grouped, std::min<int64_t>(router.sigmoid_scores ? 2 : 1, grouped.shape[0])));
  const Tensor kept = top_k(reshape(sum_rows(best), {router.groups, tokens}), router.used_groups);
  const Tensor none = fill(*scores.graph, Type::F32, grouped.shape, -std::numeric_limits<double>::infinity());
  return reshape(set_rows(none, get_rows(grouped, kept), kept), scores.shape);
}

// A softmax does not change the experts' order.
bool chooses_by_logits(const Router& router) {
  return !router.sigmoid_scores && router.choice_bias == nullptr && router.used_groups == router.groups;
}

Router::Choice choose(const Router& router, const Tensor& logits) {
  if (chooses_by_logits(router)) {
    const Tensor ids = top_k(logits, router.used);
    return {ids, router.normalized ? softmax(gather(logits, ids)) : gather(softmax(logits), ids)};
  }
  const Tensor scores = router.sigmoid_scores ? sigmoid(logits) : softmax(logits);
  Tensor ranks = router.choice_bias != nullptr ? scores + router.choice_bias->beside(scores) : scores;
  if (router.used_groups < router.groups) ranks = within_best_groups(router, ranks);
  const Tensor ids = top_k(ranks, router.used);
  const Tensor chosen = gather(scores, ids);
  constexpr float kLeastSum = 1e-20F;
  return {ids, router.normalized ? chosen / scale(sum_rows(chosen), 1, kLeastSum) : chosen};
}

}  // namespace

bool Router::is_simple() const {
  return chooses_by_logits(*this) && normalized && factor == 1 && expert_factors == nullptr;
}

Router::Choice Router::operator()(const Tensor& x) const {
  auto [ids, weights] = choose(*this, logits(x));
  if (factor != 1) weights = scale(weights, factor);
  if (expert_factors != nullptr) {
    weights = weights * reshape(expert_factors->rows(reshape(ids, ids.shape.elements())), ids.shape);
  }
  return {ids, weights};
}

Tensor Experts::operator()(const Tensor& x) const {
  const int64_t tokens = x.shape[1];
  const Tensor normed = norm(x);
  const auto [ids, weights] = router(router_norm ? (*router_norm)(x) : normed);
  const Tensor input = reshape(normed, {x.shape[0], 1, tokens});
  const Tensor gated = gate(input, ids);
  const Tensor linear = up(input, ids);
  const Tensor hidden =
      activation != nullptr ? activation(gated) * linear : binary(op::Binary::Kind::clamped_swiglu, gated, linear);
  const Tensor terms = down(hidden, ids) * reshape(weights, {1, router.used, tokens});
  return reshape(sum_rows(permute(terms, {1, 0, 2, 3})), x.shape);
}

}  // namespace layer

namespace {

// The values of expert_gating_func. The last is a softmax over the chosen experts alone.
enum class Gating : uint8_t { unstated, softmax, sigmoid, chosen_softmax, count };

layer::Router read_router(Parts& parts, int block, int64_t experts, const ExpertsForm& form) {
  Settings& settings = parts.settings();
  layer::Router router{.logits =
                           parts.projection(Parts::name(block, "ffn_gate_inp"), {parts.width(), experts}, form.bias)};
  if (const std::string bias = Parts::name(block, "exp_probs_b.bias"); parts.weights().has(bias)) {
    router.choice_bias = parts.weights().vector(bias, experts);
  }
  const auto gating = static_cast<Gating>(settings.choice("expert_gating_func", static_cast<int>(Gating::count), 0));
  // The first files of GLM-4.7-Flash state none. Only sigmoid scores come with a bias.
  router.sigmoid_scores = gating == Gating::sigmoid || (gating == Gating::unstated && router.choice_bias != nullptr);
  router.normalized = settings.flag("expert_weights_norm", form.normalized) || gating == Gating::chosen_softmax;
  router.factor = static_cast<float>(settings.positive_if_set("expert_weights_scale", 1));

  router.groups = std::max<int64_t>(settings.choice("expert_group_count", experts + 1, 1), 1);
  require(experts % router.groups == 0, "{} is {}, which does not divide the {} experts",
          settings.full_name("expert_group_count"), router.groups, experts);
  const int64_t used_groups = settings.choice("expert_group_used_count", router.groups + 1, 0);
  router.used_groups = used_groups > 0 ? used_groups : router.groups;
  router.used = settings.count("expert_used_count", experts / router.groups * router.used_groups);
  return router;
}

int64_t expert_size(Settings& settings, int block) {
  constexpr std::string_view kKey = "expert_feed_forward_length";
  return settings.layer_count(settings.is_set(kKey) ? kKey : "feed_forward_length", block);
}

std::optional<layer::FeedForward> read_shared_expert(Parts& parts, int block, const ExpertsForm& form) {
  Settings& settings = parts.settings();
  constexpr std::string_view kKey = "expert_shared_feed_forward_length";
  const int64_t count = settings.choice("expert_shared_count", kMaxExtent, 0);
  const int64_t hidden =
      settings.is_set(kKey) ? settings.count(kKey, kMaxExtent) : count * expert_size(settings, block);
  if (hidden == 0) return std::nullopt;
  return parts.gated_mlp(block, form.activation, hidden, "_shexp", Bias::none);
}

}  // namespace

bool has_experts(Parts& parts, int block) {
  if (!parts.settings().is_set("expert_count")) return false;
  return parts.weights().has(Parts::name(block, "ffn_gate_inp.weight")) ||
         !parts.weights().has(Parts::name(block, "ffn_down.weight"));
}

layer::Experts read_experts(Parts& parts, int block, const layer::Norm& norm, const ExpertsForm& form) {
  const int64_t count = parts.settings().count("expert_count", kMaxExtent);
  const int64_t hidden = expert_size(parts.settings(), block);
  const int64_t width = parts.width();
  layer::Experts experts{.norm = norm, .router = read_router(parts, block, count, form), .activation = form.activation};
  if (const std::string both = Parts::name(block, "ffn_gate_up_exps"); parts.weights().has(both + ".weight")) {
    const auto halves =
        parts.split_projection(both, {width, 2 * hidden, count}, {{{0, hidden}}, {{hidden, hidden}}}, form.bias);
    experts.gate = halves[0];
    experts.up = halves[1];
  } else {
    experts.gate = parts.projection(Parts::name(block, "ffn_gate_exps"), {width, hidden, count}, form.bias);
    experts.up = parts.projection(Parts::name(block, "ffn_up_exps"), {width, hidden, count}, form.bias);
  }
  experts.down = parts.projection(Parts::name(block, "ffn_down_exps"), {hidden, width, count}, form.bias);
  // The router can apply a factor on each expert's result, which leaves the experts one step.
  if (experts.down.bias == nullptr) std::swap(experts.router.expert_factors, experts.down.scale);
  // A step takes in only a norm that no other step reads.
  if (!experts.router.is_simple()) experts.router_norm = norm;
  return experts;
}

layer::Sublayer read_feed_forward(Parts& parts, int block, const layer::Norm& norm, const ExpertsForm& form) {
  if (!has_experts(parts, block)) return layer::residual(norm, parts.gated_mlp(block, form.activation));
  const layer::Experts experts = read_experts(parts, block, norm, form);
  const std::optional<layer::FeedForward> shared = read_shared_expert(parts, block, form);
  std::optional<layer::Projection> shared_gate;
  if (form.gated_shared_expert) shared_gate = parts.projection(Parts::name(block, "ffn_gate_inp_shexp"), parts.width());

  return [=](const Tensor& x, const layer::Pass& /*pass*/) {
    if (!shared) return x + experts(x);
    const Tensor normed = norm(x);
    // One step makes all three products, and so must come before the activation.
    const std::optional<Tensor> gate = shared_gate ? std::optional((*shared_gate)(normed)) : std::nullopt;
    Tensor hidden = shared->hidden(normed);
    if (gate) hidden = hidden * sigmoid(*gate);
    const Tensor sum = x + shared->down(hidden);
    return sum + experts(x);
  };
}

}  // namespace wayra
