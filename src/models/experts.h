#pragma once

#include <optional>

#include "models/parts.h"

namespace wayra {
namespace layer {

// Chooses each token's experts, and weighs them.
struct Router {
  struct Choice {
    Tensor ids, weights;  // [used, tokens]
  };

  Projection logits;
  int64_t used = 0;
  bool sigmoid_scores = false;          // else the softmax over all experts
  const Weight* choice_bias = nullptr;  // optional: added to the scores to choose, but not to weigh
  int64_t groups = 1, used_groups = 1;  // experts are chosen only from the best groups of adjacent ones
  bool normalized = true;               // the chosen scores are scaled to a sum of 1
  float factor = 1;
  const Weight* expert_factors = nullptr;  // optional: [1, experts]

  // Whether step::Experts can take it in without extras.
  bool is_simple() const;
  Choice operator()(const Tensor& x) const;
};

struct Experts {
  Norm norm;
  std::optional<Norm> router_norm;  // if the router does not read what the experts do
  Router router;
  Activation activation = nullptr;  // without one, clamped SwiGLU
  Projection gate, up, down;

  Tensor operator()(const Tensor& x) const;
};

}  // namespace layer

// What a family's files leave unsaid.
struct ExpertsForm {
  layer::Activation activation = silu;
  Bias bias = Bias::if_present;
  bool normalized = true;
  bool gated_shared_expert = false;
};

// Whether that block of the file has experts.
bool has_experts(Parts& parts, int block);

layer::Experts read_experts(Parts& parts, int block, const layer::Norm& norm, const ExpertsForm& form);

// The block's experts and its shared expert if it has them, or else its one gated MLP.
layer::Sublayer read_feed_forward(Parts& parts, int block, const layer::Norm& norm, const ExpertsForm& form = {});

}  // namespace wayra
