#include "backends/cuda/overlap_plan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "base/portable.h"

namespace wayra::cuda {
namespace {

using Launches = std::span<Launch* const>;
using Role = Traffic::Role;
using Release = Overlap::Release;

constexpr size_t kMegabyte = size_t{1} << 20;
constexpr size_t kRingBytes = 20 * kMegabyte;  // a product up to this size has most of its weights before its input
constexpr size_t kMostRelayedBytes = kMegabyte;
constexpr int kMostLead = 8;  // launches between the latest that has ended and one that starts; bounds the relays

bool has_role(Launches launches, ptrdiff_t index, Role role) {
  return index >= 0 && index < std::ssize(launches) && launches[index]->traffic.role == role;
}

// Megabytes to fetch at each moment. Memory delivers three in a microsecond, and these fill its idle spells on an H100.
std::array<int, Overlap::kMoments> prefetch_amounts(Launches launches, int index) {
  const Traffic& own = launches[index]->traffic;
  using Amounts = std::array<int, Overlap::kMoments>;
  if (own.role == Role::attention) {
    const bool feeds_matvec = index + 1 < std::ssize(launches) && launches[index + 1]->traffic.receives;
    return feeds_matvec ? Amounts{9, 6} : Amounts{9, 0, 0, 4};
  }
  if (own.role != Role::product) return {};
  if (has_role(launches, index - 1, Role::attention)) return own.receives ? Amounts{6, 6, 5} : Amounts{15};
  if (!own.receives) return {};
  return own.weights[1] != nullptr ? Amounts{0, 0, 0, 3} : Amounts{0, 3, 3};
}

void plan_prefetches(Launches launches) {
  constexpr size_t kLine = 128;
  constexpr int kPause = 100;                    // before a matrix-matrix kernel, where there is time
  constexpr int kReach = 3;                      // launches ahead
  constexpr size_t kSmallBytes = 2 * kMegabyte;  // which are in their kernel's ring in no time
  std::vector<int> fetched(launches.size());     // of each stretch
  for (int index = 0; index < std::ssize(launches); ++index) {
    const auto amounts = prefetch_amounts(launches, index);
    const Traffic& own = launches[index]->traffic;
    for (int moment = 0; moment < Overlap::kMoments; ++moment) {
      const bool for_itself = own.receives && own.weight_bytes > kRingBytes && moment != Overlap::at_end;
      const int end = std::min<int>(index + 1 + kReach, std::ssize(launches));
      for (int target = index + (for_itself ? 0 : 1); amounts[moment] > 0 && target < end; ++target) {
        const Traffic& wanted = launches[target]->traffic;
        if (wanted.weight_bytes <= kSmallBytes || fetched[target] == Prefetch::kStride) continue;
        const size_t sides = wanted.weights[1] != nullptr ? 2 : 1;
        const size_t stretches = wanted.weight_bytes / sides / Prefetch::kStride;
        const size_t share = amounts[moment] * kMegabyte / stretches / sides / kLine * kLine;
        Prefetch& prefetch = launches[index]->overlap.prefetches[moment];
        for (size_t side = 0; side < sides; ++side) prefetch.matrices[side] = wanted.weights[side] + fetched[target];
        prefetch.stretches = static_cast<int>(stretches);
        prefetch.bytes = static_cast<int>(std::clamp<size_t>(share, kLine, Prefetch::kStride - fetched[target]));
        prefetch.pause = moment == Overlap::before_input && !wanted.receives ? kPause : 0;
        launches[index]->overlap.prefetch_moments |= 1 << moment;
        fetched[target] += prefetch.bytes;
        break;
      }
    }
  }
}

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

bool can_receive(Launches launches, int index) {
  if (index == 0 || index + 1 == std::ssize(launches)) return false;
  const Launch& launch = *launches[index];
  const Traffic& sender = launches[index - 1]->traffic;
  const auto is_sent = [&](auto input) { return find_output(sender, input) < sender.outputs.size(); };
  return launch.traffic.receives && (!launch.overlap.waits_first || launch.traffic.prepares_from_inputs) &&
         !launch.traffic.inputs.empty() && relay_starts(sender).back() * sizeof(float) <= kMostRelayedBytes &&
         std::ranges::all_of(launch.traffic.inputs, is_sent);
}

void connect(Launch& sender, Launch& receiver, Launch& refiller, float* relay) {
  const std::vector<int64_t> starts = relay_starts(sender.traffic);
  Relay& out = sender.overlap.relay;
  Relay& in = receiver.overlap.relay;
  out.sends = in.receives = true;
  for (size_t i = 0; i < sender.traffic.outputs.size(); ++i) {
    out.output_shifts[i] = relay + starts[i] - sender.traffic.outputs[i].data();
  }
  for (size_t i = 0; i < receiver.traffic.inputs.size(); ++i) {
    in.input_shifts[i] = out.output_shifts[find_output(sender.traffic, receiver.traffic.inputs[i])];
  }
  refiller.overlap.refilled = reinterpret_cast<std::byte*>(relay);
  refiller.overlap.refilled_pieces = static_cast<int>(starts.back() / 4);

  // A short product needs memory no more, and a short input is no burden.
  constexpr size_t kShortInput = 8192;
  const std::span<const float> first = sender.traffic.outputs[0];
  const bool is_harmless = sender.traffic.role != Role::attention && sender.traffic.weight_bytes <= kRingBytes &&
                           receiver.traffic.role != Role::attention && first.size() <= kShortInput;
  if (is_harmless && receiver.overlap.release != Release::at_input) return;
  receiver.overlap.watched = relay;
  receiver.overlap.watched_mask = static_cast<int>(std::bit_floor(first.size()) - 1);
}

// The latest launch that has surely ended once launch `index` lets the next one start.
int ended_at_release(const Launch& launch, int index, int ended_at_start, bool receives) {
  if (launch.overlap.waits_first || launch.overlap.release == Release::after_wait) return index - 1;
  if (launch.overlap.release == Release::at_start) return ended_at_start;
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
    size_t relay;
  };
  std::vector<Hop> hops;
  std::vector<int> refillers;  // of each relay, so far
  int64_t relay_floats = 0;
  for (int index = 0, ended = -1; index < std::ssize(launches); ++index) {
    Launch& launch = *launches[index];
    choose_release(launches, index, index - ended > kMostLead);
    const bool receives = can_receive(launches, index);
    if (receives) {
      // The sender writes after its wait, but the receiver looks as soon as it starts.
      const auto is_free = [&](int refiller) { return refiller <= std::min(ended, index - 2); };
      const size_t relay = std::ranges::find_if(refillers, is_free) - refillers.begin();
      refillers.resize(std::max(refillers.size(), relay + 1));
      refillers[relay] = index + 1;
      hops.push_back({index, relay});
      relay_floats = std::max(relay_floats, relay_starts(launches[index - 1]->traffic).back());
    }
    ended = ended_at_release(launch, index, ended, receives);
  }
  if (hops.empty()) return;
  auto* relays = reinterpret_cast<float*>(reserve(refillers.size() * relay_floats * sizeof(float)));
  for (const auto [index, relay] : hops) {
    connect(*launches[index - 1], *launches[index], *launches[index + 1], relays + relay * relay_floats);
  }
}

}  // namespace

void plan_overlap(std::span<Launch* const> launches, const std::function<std::byte*(size_t)>& reserve_relays) {
  plan_relays(launches, reserve_relays);
  plan_prefetches(launches);
}

}  // namespace wayra::cuda
