#pragma once

#include <optional>
#include <vector>

#include "plan/dataflow.h"

namespace wayra {

// A fused step, and the nodes that it stands for.
struct Match {
  Step step;
  std::vector<const Node*> members;
};

std::optional<Match> match_self_attention(const Dataflow& flow, const Node& attention);

enum class Reach : uint8_t {
  shared,  // with the other products of the same input, and the norm that made it
  alone,
};

std::optional<Match> match_linear(const Dataflow& flow, const Node& product, Reach reach);

// A norm and its scale, and its shift if one follows.
std::optional<Match> match_normalize(const Dataflow& flow, const Node& norm);

}  // namespace wayra
