#include "backends/cuda/overlap_plan.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "backends/cuda/prefetch_plan.h"
#include "base/portable.h"

namespace wayra::cuda {
namespace {

using Role = Traffic::Role;
using Release = Overlap::Release;

constexpr size_t kMostRelayedBytes = size_t{1} << 20;
constexpr int kMostLead = 8;  // launches between the latest that has ended and one that starts; bounds the relays

// Where each of a kernel's outputs begins in a relay, in floats, and then their end.
std::vector<int64_t> relay_starts(const Traffic& sender) {
  std::vector<int64_t> starts{0};
  for (const auto output : sender.outputs) starts.push_back(starts.back() + round_up<int64_t>(std::ssize(output), 32));
  return starts;
}

// The index of the output that holds an input; past the last if none does.
size_t find_output(const Traffic& sender, std::span<const float> input) {
  const auto holds = [&](std::span<const float> output) {
    return output.data() <= input.data() && input.data() + input.size() <= output.data() + output.size();
  };
  return std::ranges::find_if(sender.outputs, holds) - sender.outputs.begin();
}

bool is_touched(const Traffic& sender, std::span<const float> input) {
  const auto overlaps = [&](std::span<const float> output) {
    return output.data() < input.data() + input.size() && input.data() < output.data() + output.size();
  };
  return overlaps(sender.state) || std::ranges::any_of(sender.outputs, overlaps);
}

// Experts' two products both start from the router's logits, so that the second can queue its fetches behind the
// first's.
bool passes_logits_on(const Launch& launch) { return launch.overlap.waits_first && !launch.traffic.logits.empty(); }

bool can_receive(Launches launches, int index) {
  if (index == 0 || index + (passes_logits_on(*launches[index]) ? 2 : 1) >= std::ssize(launches)) return false;
  const Launch& launch = *launches[index];
  const Traffic& sender = launches[index - 1]->traffic;
  const auto is_sent = [&](auto input) { return find_output(sender, input) < sender.outputs.size(); };
  const auto is_sent_or_older = [&](auto input) { return is_sent(input) || !is_touched(sender, input); };
  return launch.traffic.receives && (!launch.overlap.waits_first || passes_logits_on(launch)) &&
         relay_starts(sender).back() * sizeof(float) <= kMostRelayedBytes &&
         std::ranges::any_of(launch.traffic.inputs, is_sent) &&
         std::ranges::all_of(launch.traffic.inputs, is_sent_or_older);
}

// A short product needs memory no more and soon ends, and a short input is no burden.
bool is_harmless_to_poll(const Traffic& running, std::span<const float> input, const Traffic& receiver) {
  constexpr size_t kShortInput = 8192;
  constexpr size_t kFewWeights = 20'000'000;
  const size_t most_bytes = size_t{receiver.role == Role::attention ? 8U : 20U} << 20;
  return running.role != Role::attention && running.weight_bytes <= most_bytes && running.weight_count <= kFewWeights &&
         input.size() <= kShortInput;
}

void connect(Launches launches, int index, bool has_logits, float* relay) {
  Launch& sender = *launches[index - 1];
  Launch& receiver = *launches[index];
  const std::vector<int64_t> starts = relay_starts(sender.traffic);
  Relay& out = sender.overlap.relay;
  Relay& in = receiver.overlap.relay;
  out.sends = in.receives = true;
  for (size_t i = 0; i < sender.traffic.outputs.size(); ++i) {
    out.output_shifts[i] = relay + starts[i] - sender.traffic.outputs[i].data();
  }
  bool has_older_inputs = false;
  for (size_t i = 0; i < receiver.traffic.inputs.size(); ++i) {
    const size_t output = find_output(sender.traffic, receiver.traffic.inputs[i]);
    const bool is_sent = output < sender.traffic.outputs.size();
    in.input_shifts[i] = is_sent ? out.output_shifts[output] : 0;
    has_older_inputs |= !is_sent && !receiver.traffic.reads_relayed_first;
  }
  in.waits_late = receiver.traffic.can_wait_late && receiver.overlap.release != Release::after_wait &&
                  !is_touched(sender.traffic, receiver.traffic.late_input);
  Overlap& refiller = launches[index + (has_logits ? 2 : 1)]->overlap;
  refiller.refilled[has_logits ? 1 : 0] = reinterpret_cast<std::byte*>(relay);
  refiller.refilled_pieces[has_logits ? 1 : 0] = static_cast<int>(starts.back() / 4);
  if (has_logits) {
    in.logits_shift = launches[index + 1]->overlap.relay.logits_shift = in.input_shifts[0];
    return;
  }

  const std::span<const float> first = sender.traffic.outputs[0];
  // After a sender without weights, the receiver is there while the launch before that runs.
  int running = index - 1;
  while (running > 0 && has_role(launches, running, Role::other) && launches[running]->traffic.logits.empty())
    --running;
  if (is_harmless_to_poll(launches[running]->traffic, first, receiver.traffic) && !has_older_inputs &&
      receiver.overlap.release != Release::at_input)
    return;
  receiver.overlap.watched = relay;
  receiver.overlap.watched_mask = static_cast<int>(std::bit_floor(first.size()) - 1);
}

// The latest launch that has surely ended once launch `index` lets the next one start.
int ended_at_release(const Launch& launch, int index, int ended_at_start, bool receives) {
  if (launch.overlap.waits_first || launch.overlap.release == Release::after_wait) return index - 1;
  if (launch.overlap.release == Release::at_start || launch.overlap.has_input) return ended_at_start;
  // The sender has waited for the launch before it.
  return std::max(ended_at_start, index - (receives ? 2 : 1));
}

void choose_release(Launches launches, int index, bool is_far_ahead) {
  const Launch& launch = *launches[index];
  Release& release = launches[index]->overlap.release;
  if (!launch.traffic.receives || release != Release::at_start || index + 1 == std::ssize(launches)) return;
  if (launch.traffic.role == Role::attention) {
    // A matrix-matrix kernel would take the multiprocessors that the last blocks need.
    if (!launches[index + 1]->traffic.receives) release = Release::after_wait;
  } else if (is_far_ahead || has_role(launches, index - 1, Role::attention)) {
    // After attention, the first reads of the next product would hold up attention's own.
    release = Release::at_input;
  }
}

void plan_relays(Launches launches, const std::function<std::byte*(size_t)>& reserve) {
  struct Hop {
    int receiver;
    bool has_logits;
    size_t relay;
  };
  std::vector<Hop> hops;
  std::vector<int> refillers;  // of each relay, so far
  int64_t relay_floats = 0;
  for (int index = 0, ended = -1; index < std::ssize(launches); ++index) {
    Launch& launch = *launches[index];
    if (index - launch.traffic.lag <= ended) launch.overlap.waits_first = false;
    choose_release(launches, index, index - ended > kMostLead);
    const bool receives = can_receive(launches, index);
    if (receives) {
      // The sender writes after its wait, but the receiver looks as soon as it starts.
      const auto is_free = [&](int refiller) { return refiller <= std::min(ended, index - 2); };
      const size_t relay = std::ranges::find_if(refillers, is_free) - refillers.begin();
      refillers.resize(std::max(refillers.size(), relay + 1));
      const bool has_logits = passes_logits_on(launch);
      launch.overlap.waits_first = false;
      refillers[relay] = index + (has_logits ? 2 : 1);
      hops.push_back({index, has_logits, relay});
      relay_floats = std::max(relay_floats, relay_starts(launches[index - 1]->traffic).back());
    }
    ended = ended_at_release(launch, index, ended, receives);
  }
  if (hops.empty()) return;
  auto* relays = reinterpret_cast<float*>(reserve(refillers.size() * relay_floats * sizeof(float)));
  for (const auto [index, has_logits, relay] : hops) {
    connect(launches, index, has_logits, relays + relay * relay_floats);
  }
}

}  // namespace

void plan_overlap(std::span<Launch* const> launches, const std::function<std::byte*(size_t)>& reserve_relays) {
  plan_relays(launches, reserve_relays);
  plan_prefetches(launches);
}

}  // namespace wayra::cuda
