#pragma once

#include <optional>
#include <vector>

#include "backends/portable/general/walks.h"

// Plans all that reads a loaded weight.
namespace wayra::portable {

// What chooses between kernels that round differently.
struct Mode {
  Phase phase = Phase::prefill;
  bool deterministic = false;  // the size of the batch must not
};

// See ProductParameters in kernels/products.h.
struct Product {
  struct Target {
    step::Linear::Projection projection;
    Placed output;  // [n, tokens, batches] with dense rows; of no use for the second of a gated pair
  };

  Placed x;                              // [k, tokens, batches or 1]
  std::optional<step::ScaledNorm> norm;  // only if x is dense
  std::vector<Target> targets;
  int activation;
  bool gated = false;
  Address residual;
  int first_matrix = 0;       // of a stack with four axes
  std::optional<Placed> ids;  // dense [batches, tokens]
  Address order, tiles;       // of `ids`, once a plan has needed them
};

// Whether the kernels' indices can hold `tokens` products with this weight.
bool fits_products(const Operand& weight, int64_t tokens);

// Leaves the normed input, and the order of the ids, in `product` for the next plan.
void plan_product(Planner& planner, Product& product, const Mode& mode);

bool supports_linear(const step::Linear& step);
void plan_linear(Planner& planner, const step::Linear& step, const Mode& mode);

bool supports_experts(const step::Experts& step, const Limits& limits);
void plan_experts(Planner& planner, const step::Experts& step, const Mode& mode);

// GetRows, MatMul and ExpertMatMul.
bool supports_weight_op(const step::Plain& step);
void plan_weight_op(Planner& planner, const step::Plain& step, const Mode& mode);

}  // namespace wayra::portable
