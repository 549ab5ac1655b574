#pragma once

#include <functional>
#include <vector>

#include "plan/dataflow.h"

namespace wayra {

// A fused step, and the nodes that it stands for.
struct Match {
  Step step;
  std::vector<const Node*> members;
};

// Offers each fused step that it finds to `take`, which either fuses the members in `flow` or declines. After a step is
// declined, smaller ones are offered in its place.
void match_steps(const Dataflow& flow, const std::function<bool(Match)>& take);

}  // namespace wayra
