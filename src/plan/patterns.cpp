#include "plan/patterns.h"

#include "plan/matching.h"

namespace wayra {

void match_steps(const Dataflow& flow, const std::function<bool(Match)>& take) {
  using namespace matching;
  const auto offer = [&](std::optional<Match> match) { return match && take(*std::move(match)); };
  // The large steps go first. Once RoPE and the appends have moved into attention, they no longer part q, k and v's
  // products; and a router's product must not become a Linear.
  for (const Node* node : flow.live()) {
    if (!offer(match_self_attention(flow, *node, true))) offer(match_self_attention(flow, *node, false));
    offer(match_delta_net(flow, *node));
    for (const ExpertsReach reach : kExpertsReaches) {
      if (offer(match_experts(flow, *node, reach))) break;
    }
  }
  for (const Node* node : flow.live()) {
    if (!offer(match_linear(flow, *node, Reach::shared))) offer(match_linear(flow, *node, Reach::alone));
  }
  for (const Node* node : flow.live()) {
    if (offer(match_row_chain(flow, *node))) continue;
    if (!offer(match_normalize(flow, *node, true))) offer(match_normalize(flow, *node, false));
  }
}

}  // namespace wayra
