// The steps that read loaded weights, as products.

#include "backends/portable/products.h"

#include <algorithm>

#include "backends/portable/general/general.h"
#include "backends/portable/general/walks.h"
#include "backends/portable/kernels/experts.h"
#include "backends/portable/kernels/products.h"
#include "backends/portable/weights.h"
#include "base/portable.h"
#include "device/axes.h"

namespace wayra::portable {
namespace {

constexpr int64_t kMaxUsed = 32;  // with kMaxGroups tokens, these are not too many tiles

// From [n, used, tokens] to a product's order.
Placed tokens_first(Placed x) {
  swap_axes(x, 1, 2);
  return x;
}

void plan_rows(Planner& planner, const step::Plain& step) {
  for (const auto& [table, first_row] : parts_of(step.inputs[0])) {
    const WeightRowsParameters rows{make_walk(step.output.shape, ceil_div<int64_t>(table.shape[0], kRunColumns)),
                                    address_of(table),
                                    view_of(step.inputs[1]),
                                    view_of(step.output),
                                    static_cast<int>(first_row),
                                    static_cast<int>(table.shape[1])};
    Grid grid = grid_for(planner.limits(), "weight_rows", rows.walk, 0);
    set_format(planner.limits(), table.type, grid.variant.constants);
    planner.launch(grid.variant, grid.groups, rows);
  }
}

// A product has one axis of batches, so the last axis is a loop over parts of x, of the output and of the stack.
void plan_matmul(Planner& planner, const Operand& stack, const Placed& x, const Placed& output, const Mode& mode) {
  const int64_t most_tokens = kMaxGroups;
  for (int64_t i = 0; i < x.shape[3]; ++i) {
    for (int64_t token = 0; token < x.shape[1]; token += most_tokens) {
      const auto part = [&](Placed whole) {
        whole.data = whole.data + i64{sizeof(float)} * (i * whole.strides[3] + token * whole.strides[1]);
        whole.shape = {whole.shape[0], std::min(most_tokens, x.shape[1] - token), whole.shape[2]};
        return whole;
      };
      Product product{.x = part(x),
                      .targets = {{{stack}, part(output)}},
                      .activation = kNoActivation,
                      .first_matrix = static_cast<int>(i / (x.shape[3] / stack.shape[3]) * stack.shape[2])};
      plan_product(planner, product, mode);
    }
  }
}

bool fits_experts(const Operand& stack, int64_t used, int64_t tokens) {
  return fits_products(stack, tokens) && used <= kMaxGroups && used * tokens <= kMaxUsed * kMaxGroups;
}

int expert_threads(const Limits& limits) { return std::min(limits.max_threads, kExpertThreads); }
int routing_words(const Limits& limits) { return std::min(limits.shared_words, 2 * kMaxExperts); }

// Returns the ids and the weights.
std::pair<Placed, Address> plan_routing(Planner& planner, const step::Experts& step, Product& product,
                                        const Mode& mode) {
  if (const auto* choice = std::get_if<step::Experts::Choice>(&step.routing))
    return {choice->ids, address_of(choice->weights)};
  const auto& router = std::get<step::Experts::Router>(step.routing);
  const int64_t tokens = step.input.shape[1];
  const Placed logits = make_temporary(planner, Type::F32, {router.logits.weight.shape[1], tokens});
  const Placed ids = make_temporary(planner, Type::I32, {router.used, tokens});
  const Placed weights = make_temporary(planner, Type::F32, ids.shape);
  product.targets = {{router.logits, logits}};
  plan_product(planner, product, mode);
  planner.launch({"route", expert_threads(planner.limits()), routing_words(planner.limits())},
                 {static_cast<int>(tokens), 1, 1},
                 RouteParameters{logits.data, ids.data, weights.data, static_cast<int>(logits.shape[0]), router.used});
  return {ids, weights.data};
}

}  // namespace

bool supports_linear(const step::Linear& step) {
  const auto& projections = step.projections;
  if (step.activation && projections.front().weight.type != projections.back().weight.type) return false;
  return std::ranges::all_of(projections,
                             [&](const auto& one) { return fits_products(one.weight, step.input.shape[1]); });
}

void plan_linear(Planner& planner, const step::Linear& step, const Mode& mode) {
  Product product{.x = step.input,
                  .norm = step.norm,
                  .activation = step.activation ? static_cast<int>(*step.activation) : kNoActivation,
                  .gated = step.activation && step.projections.size() == 2,
                  .residual = address_of(step.residual)};
  for (size_t i = 0; i < step.projections.size(); ++i)
    product.targets.push_back({step.projections[i], step.outputs[product.gated ? 0 : i]});
  plan_product(planner, product, mode);
}

bool supports_experts(const step::Experts& step, const Limits& limits) {
  const int64_t tokens = step.input.shape[1];
  const auto* router = std::get_if<step::Experts::Router>(&step.routing);
  const int64_t used = router != nullptr ? router->used : std::get<step::Experts::Choice>(step.routing).ids.shape[0];
  if (router != nullptr) {
    const int64_t experts = router->logits.weight.shape[1];
    if (!fits_products(router->logits.weight, tokens) || experts > kMaxExperts ||
        experts + used > routing_words(limits))
      return false;
  }
  return step.gate.weight.type == step.up.weight.type && step.gate.weight.shape[2] == step.down.weight.shape[2] &&
         fits_experts(step.gate.weight, used, tokens) && is_loaded(step.up.weight) &&
         fits_experts(step.down.weight, used, tokens);
}

void plan_experts(Planner& planner, const step::Experts& step, const Mode& mode) {
  Product product{.x = step.input, .norm = step.norm, .activation = kNoActivation};
  const auto [ids, weights] = plan_routing(planner, step, product, mode);
  const int64_t used = ids.shape[0];
  const int64_t tokens = step.input.shape[1];
  const int64_t count = step.output.shape[0];

  const Placed hidden = tokens_first(make_temporary(planner, Type::F32, {step.gate.weight.shape[1], used, tokens}));
  product.ids = ids;
  product.targets = {{step.gate, hidden}, {step.up, hidden}};
  product.activation = step.activation ? static_cast<int>(*step.activation) : kClampedSwiglu;
  product.gated = true;
  plan_product(planner, product, mode);

  const Placed results = make_temporary(planner, Type::F32, {count, used, tokens});
  Product down{.x = hidden,
               .targets = {{step.down, tokens_first(results)}},
               .activation = kNoActivation,
               .ids = ids,
               .order = product.order,
               .tiles = product.tiles};
  plan_product(planner, down, mode);
  const int threads = expert_threads(planner.limits());
  planner.launch({"mix_experts", threads},
                 {static_cast<int>(ceil_div<int64_t>(count, threads)), static_cast<int>(tokens), 1},
                 MixExpertsParameters{results.data, weights, address_of(step.residual), address_of(step.output),
                                      static_cast<int>(count), static_cast<int>(used)});
}

bool supports_weight_op(const step::Plain& step) {
  const Operand& weight = step.inputs[0];
  const Shape& shape = step.output.shape;
  if (std::holds_alternative<op::GetRows>(step.op)) return std::max(weight.shape[0], weight.shape[1]) <= 1 << 30;
  if (std::holds_alternative<op::ExpertMatMul>(step.op)) return fits_experts(weight, shape[1], shape[2]);
  return std::holds_alternative<op::MatMul>(step.op) && fits_products(weight, shape[2]);
}

void plan_weight_op(Planner& planner, const step::Plain& step, const Mode& mode) {
  if (std::holds_alternative<op::GetRows>(step.op)) return plan_rows(planner, step);
  const Operand& weight = step.inputs[0];
  const auto multiply = [&](const Operand& output) {
    if (std::holds_alternative<op::MatMul>(step.op)) return plan_matmul(planner, weight, step.inputs[1], output, mode);
    Product product{.x = tokens_first(step.inputs[1]),
                    .targets = {{{weight}, tokens_first(output)}},
                    .activation = kNoActivation,
                    .ids = dense_copy(planner, step.inputs[2])};
    plan_product(planner, product, mode);
  };
  if (step.output.strides[0] == 1 || step.output.shape[0] == 1) return multiply(step.output);
  write_densely(planner, step.output, multiply);
}

}  // namespace wayra::portable
