#include "plan/matching.h"

namespace wayra::matching {
namespace {

// The same elements in the same order, under another shape.
Tensor reshaped(const Tensor& dense, const Shape& shape) {
  return {Layout::dense(dense.type, shape), dense.graph, dense.value, dense.offset};
}

bool is_reshape_of(const Tensor& x, const Tensor& dense) {
  return x.shape.elements() == dense.shape.elements() && same_view(x, reshaped(dense, x.shape));
}

// Walks back from the sum over each token's experts, and fills in the step as it goes.
class ExpertsMatcher {
 public:
  ExpertsMatcher(const Dataflow& flow, const Node& sum) : flow_(flow), sum_(sum), members_{&sum} {}

  std::optional<Match> match(ExpertsReach reach) {
    if (!take_weighing() || !take_gated_pair()) return std::nullopt;
    const int64_t tokens = ids_.shape[1];
    if (!is_dense_f32(input_) || input_.shape != Shape(input_.shape[0], 1, tokens)) return std::nullopt;
    input_ = reshaped(input_, {input_.shape[0], tokens});
    step_.routing = step::Experts::Choice{flow_.operand(ids_), flow_.operand(weights_)};
    if (reach.router && !take_router(reach.norm)) return std::nullopt;
    if (!reach.router && reach.norm) step_.norm = absorb_norm(flow_, input_, 2, is_dense_f32, members_);
    step_.input = flow_.operand(input_);

    Tensor output = reshaped(sum_.output, {sum_.output.shape[1], tokens});
    if (reach.residual) step_.residual = absorb_residual(flow_, output, members_);
    step_.output = flow_.operand(output);
    return Match{step_, std::move(members_)};
  }

 private:
  const Node* take(const Node* node) {
    if (node != nullptr) members_.push_back(node);
    return node;
  }

  // Whether it has `width` plain floats for each expert.
  bool is_table(const Tensor& x, int64_t width) const {
    return is_dense_f32(x) && !is_loaded_weight(flow_, x) && x.shape == Shape(width, step_.down.weight.shape[2]);
  }

  // down(hidden) * weights, seen with the experts along its rows.
  bool take_weighing() {
    const Tensor& terms = sum_.inputs[0];
    const Tensor by_expert = reshaped(terms, {terms.shape[1], terms.shape[0], terms.shape[2]});
    if (!same_view(terms, permute(by_expert, {1, 0, 2, 3})) || !sum_.output.is_dense()) return false;
    const Node* product = take(flow_.hideable_writer(by_expert));
    if (!is_binary(product, Kind::mul)) return false;
    const Shape each(terms.shape[0], terms.shape[2]);
    const Tensor& weights = product->inputs[1];
    if (weights.shape != Shape(1, each[0], each[1]) || !weights.is_dense()) return false;
    weights_ = reshaped(weights, each);

    const Node* down = take_projection(product->inputs[0], step_.down);
    if (down == nullptr) return false;
    hidden_ = down->inputs[1];
    return true;
  }

  bool take_gated_pair() {
    const Node* join = take(flow_.hideable_writer(hidden_));
    const bool clamped = is_binary(join, Kind::clamped_swiglu);
    if ((!clamped && !is_binary(join, Kind::mul)) || join->inputs[0].shape != join->inputs[1].shape) return false;
    Tensor gated = join->inputs[0];
    Tensor linear = join->inputs[1];
    if (!clamped) {
      if (!activation_of(flow_.hideable_writer(gated))) std::swap(gated, linear);
      const Node* activation = take(flow_.hideable_writer(gated));
      step_.activation = activation_of(activation);
      if (!step_.activation) return false;
      gated = activation->inputs[0];
    }
    const Node* gate = take_projection(gated, step_.gate);
    const Node* up = take_projection(linear, step_.up);
    if (gate == nullptr || up == nullptr || !same_view(gate->inputs[1], up->inputs[1])) return false;
    input_ = gate->inputs[1];
    return step_.gate.weight.shape == step_.up.weight.shape && step_.gate.weight.shape[2] == step_.down.weight.shape[2];
  }

  // Gives the product that `y` comes from. The first one settles the ids that all must use.
  const Node* take_projection(const Tensor& y, step::Linear::Projection& projection) {
    const Node* last = take(flow_.hideable_writer(y));
    const Node* shift = is_binary(last, Kind::add) ? last : nullptr;
    const Node* product = shift != nullptr ? take(flow_.hideable_writer(shift->inputs[0])) : last;
    if (op_of<op::ExpertMatMul>(product) == nullptr || !is_loaded_weight(flow_, product->inputs[0])) return nullptr;
    if (ids_readers_++ == 0) ids_ = product->inputs[2];
    if (!ids_.is_dense() || !same_view(ids_, product->inputs[2])) return nullptr;
    projection.weight = flow_.operand(product->inputs[0]);
    if (shift == nullptr) return product;

    const Node* look_up = take(flow_.reshaped_writer(shift->inputs[1]));
    if (op_of<op::GetRows>(look_up) == nullptr || shift->inputs[1].shape != y.shape) return nullptr;
    const Tensor& biases = look_up->inputs[0];
    if (!is_table(biases, y.shape[0]) || !is_reshape_of(look_up->inputs[1], ids_)) return nullptr;
    ++ids_readers_;
    projection.bias = flow_.operand(biases);
    return product;
  }

  // Moves the weights back past what scales them.
  void take_factors(step::Experts::Router& router) {
    if (const Node* product = flow_.hideable_writer(weights_); is_binary(product, Kind::mul)) {
      const Node* look_up = flow_.reshaped_writer(product->inputs[1]);
      if (op_of<op::GetRows>(look_up) == nullptr || product->inputs[1].shape != weights_.shape) return;
      const Tensor& factors = look_up->inputs[0];
      if (!is_table(factors, 1) || !is_reshape_of(look_up->inputs[1], ids_)) return;
      members_.insert(members_.end(), {product, look_up});
      ++ids_readers_;
      router.factors = flow_.operand(factors);
      weights_ = product->inputs[0];
    }
    const Node* scaling = flow_.hideable_writer(weights_);
    if (is_unary(scaling, op::Unary::Kind::scale) && op_of<op::Unary>(scaling)->b == 0) {
      router.factor = op_of<op::Unary>(take(scaling))->a;
      weights_ = scaling->inputs[0];
    }
  }

  // If `x` is a plain softmax, moves it back to the logits.
  bool take_softmax(Tensor& x) {
    const Node* softmax = flow_.reshaped_writer(x);
    const auto* parameters = op_of<op::Softmax>(softmax);
    if (parameters == nullptr || parameters->scale != 1 || softmax->inputs.size() != 1) return false;
    x = take(softmax)->inputs[0];
    return true;
  }

  // Gives the logits whose largest are the ids, if the weights are their softmax.
  std::optional<Tensor> take_choice(step::Experts::Router& router) {
    take_factors(router);
    Tensor chosen = weights_;
    router.among_all = !take_softmax(chosen);
    const Node* gather = take(flow_.reshaped_writer(chosen));
    const Node* top = take(flow_.hideable_writer(ids_, ids_readers_ + 1));
    const auto* order = op_of<op::Argsort>(top);
    if (op_of<op::GetRows>(gather) == nullptr || order == nullptr || !order->falling || chosen.shape != ids_.shape) {
      return std::nullopt;
    }
    const Tensor& logits = top->inputs[0];
    Tensor scores = gather->inputs[0];
    const bool fits =
        is_dense_f32(logits) && logits.shape[0] == step_.gate.weight.shape[2] && same_view(gather->inputs[1], ids_) &&
        scores.shape == Shape(1, logits.shape[0], logits.shape[1]) &&
        (router.among_all ? take_softmax(scores) && same_view(scores, logits) : is_reshape_of(scores, logits));
    return fits ? std::optional(logits) : std::nullopt;
  }

  // The logits are a product of the experts' input, or of another norm of what that is made from.
  bool take_router(bool with_norm) {
    step::Experts::Router router{.used = static_cast<int>(ids_.shape[0])};
    const std::optional<Tensor> logits = take_choice(router);
    if (!logits) return false;
    const Node* product = take(flow_.hideable_writer(*logits, 2));
    if (applies_vector(flow_, product, Kind::add)) {
      router.logits.bias = flow_.operand(product->inputs[1]);
      product = take(flow_.hideable_writer(product->inputs[0]));
    }
    if (!is_weight_product(flow_, product)) return false;
    router.logits.weight = flow_.operand(product->inputs[0]);

    Tensor input = product->inputs[1];
    const bool shares_input = same_view(input, input_);
    if (with_norm) step_.norm = absorb_norm(flow_, input_, shares_input ? 3 : 2, is_dense_f32, members_);
    if (!shares_input) router.norm = absorb_norm(flow_, input, 1, is_dense_f32, members_);
    step_.routing = router;
    return shares_input || (router.norm && same_view(input, input_));
  }

  const Dataflow& flow_;
  const Node& sum_;
  Members members_;
  step::Experts step_{.routing = step::Experts::Choice{}};
  Tensor input_, hidden_, ids_, weights_;
  size_t ids_readers_ = 0;  // among the members
};

}  // namespace

std::optional<Match> match_experts(const Dataflow& flow, const Node& node, ExpertsReach reach) {
  const auto* reduce = op_of<op::Reduce>(&node);
  if (reduce == nullptr || reduce->kind != op::Reduce::Kind::sum || node.inputs[0].shape.rank() > 3)
    return std::nullopt;
  return ExpertsMatcher(flow, node).match(reach);
}

}  // namespace wayra::matching
