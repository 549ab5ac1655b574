#include "backends/cuda/prefetch_plan.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/portable.h"

namespace wayra::cuda {
namespace {

using Role = Traffic::Role;

constexpr size_t kMegabyte = size_t{1} << 20;
constexpr size_t kRingBytes = 20 * kMegabyte;  // a product up to this size has most of its weights before its input
constexpr size_t kSmallBytes = 2 * kMegabyte;  // which are in their kernel's ring in no time

// Megabytes to fetch at each moment. Memory delivers three in a microsecond, and these fill its idle spells on an H100.
std::array<int, Overlap::kMoments> prefetch_amounts(Launches launches, int index) {
  const Traffic& own = launches[index]->traffic;
  using Amounts = std::array<int, Overlap::kMoments>;
  const auto megabytes = [](const Traffic& traffic) {
    return static_cast<int>(ceil_div(traffic.weight_bytes, kMegabyte));
  };
  if (own.role == Role::attention) {
    const bool feeds_matvec = index + 1 < std::ssize(launches) && launches[index + 1]->traffic.receives;
    return feeds_matvec ? Amounts{std::min(megabytes(launches[index + 1]->traffic) + 1, 24), 6, 0, 6}
                        : Amounts{9, 0, 0, 4};
  }
  const bool follows_attention = has_role(launches, index - 1, Role::attention);
  if (!own.receives) return {own.role == Role::product && follows_attention ? 15 : 0};
  // The first product of experts ends while the second is being fetched.
  if (!own.logits.empty()) return {0, 0, 0, own.inputs[0].data() == own.logits.data() ? 0 : 6};
  if (own.role == Role::other) return {3};
  // The longer a product, the further apart its blocks end.
  const int at_end = std::min(megabytes(own) / (follows_attention ? 4 : 20), 6);
  // Asking at the input delays a short product by more than it gains.
  const int at_input = megabytes(own) > 8 ? 3 : 0;
  if (follows_attention) return {std::max(at_end, 3), 2 * at_input, at_input, at_end};
  if (own.weight_bytes <= kSmallBytes) return {6};
  if (own.weights[1] != nullptr) return {0, 0, 0, at_end};
  return {0, has_role(launches, index + 1, Role::attention) ? 0 : at_input, at_input, at_end};
}

}  // namespace

void plan_prefetches(Launches launches) {
  constexpr size_t kLine = 128;
  constexpr int kPause = 100;                // before a matrix-matrix kernel, where there is time
  constexpr size_t kBlockBytes = 192 << 10;  // a block that asks for more is held up
  constexpr int kReach = 5;                  // launches ahead

  std::vector<int> fetched(launches.size());  // of each stretch
  for (int index = 0; index < std::ssize(launches); ++index) {
    const auto amounts = prefetch_amounts(launches, index);
    const Traffic& own = launches[index]->traffic;
    const dim3 grid = launches[index]->grid;
    const size_t blocks = size_t{grid.x} * grid.y * grid.z;
    for (int moment = 0; moment < Overlap::kMoments; ++moment) {
      const bool for_itself = own.receives && own.weight_bytes > kRingBytes && moment != Overlap::at_end;
      const size_t amount = std::min(amounts[moment] * kMegabyte, blocks * kBlockBytes);
      const int end = std::min<int>(index + 1 + kReach, std::ssize(launches));
      for (int target = index + (for_itself ? 0 : 1); amount >= kMegabyte && target < end; ++target) {
        const Traffic& wanted = launches[target]->traffic;
        if (wanted.weight_bytes <= kSmallBytes || fetched[target] == Prefetch::kStride) continue;
        const size_t sides = wanted.weights[1] != nullptr ? 2 : 1;
        const size_t stretches = wanted.weight_bytes / sides / Prefetch::kStride;
        const size_t share = amount / stretches / sides / kLine * kLine;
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

}  // namespace wayra::cuda
