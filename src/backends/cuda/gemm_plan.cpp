// Chooses the tile of tokens and the split of the columns for a matrix-matrix product.

#include <algorithm>
#include <limits>

#include "backends/cuda/linear.h"

namespace wayra::cuda {
namespace {

constexpr int kMaxSplits = 16;

// A model of an H100, in clock cycles. Only the ratios matter.
constexpr double kItemCycles = 4000;            // to start an item and store its sums
constexpr double kFinishCycles = 4000;          // for one more kernel
constexpr double kCyclesPerSliceToken = 18;     // in the tensor cores
constexpr double kBytesPerBlockCycle = 18;      // that one block can fetch and decode
constexpr double kBytesPerProcessorCycle = 13;  // from memory, when all of them read

double estimate_cycles(const Gpu& gpu, const LinearArguments& linear, int tokens, const GemmPlan& plan) {
  const int groups = gemm_row_groups(linear, kMaxProjections);
  const int slices = linear.projections[0].matrix.slices();
  double bytes = 0;
  for (int i = 0; i < linear.count; ++i) bytes += static_cast<double>(linear.projections[i].matrix.bytes());

  const int blocks = gpu.multiprocessors * (gpu.wgmma ? 1 : 2);
  const int waves = ceil_div(groups * plan.splits * ceil_div(tokens, plan.tile_tokens), blocks);
  const double slice_cycles =
      std::max(plan.tile_tokens * kCyclesPerSliceToken, bytes / groups / slices / kBytesPerBlockCycle);
  const double bytes_per_cycle = kBytesPerProcessorCycle * gpu.multiprocessors;
  const double products = std::max(waves * ceil_div(slices, plan.splits) * slice_cycles, bytes / bytes_per_cycle);
  const double partial_bytes = 4.0 * plan.splits * tokens * linear.rows_before(linear.count);
  return products + waves * kItemCycles + (plan.splits > 1 ? kFinishCycles + partial_bytes / bytes_per_cycle : 0);
}

int tile_for(const Gpu& gpu, const LinearArguments& linear, int tokens) {
  // The kernels that hold every layout take long to compile, so they come in fewer sizes.
  if (!linear.has_common_formats()) return !gpu.wgmma ? 64 : tokens <= 64 ? 32 : 128;
  if (!gpu.wgmma) return tokens <= 32 ? 16 : 64;
  int tile = 16;
  while (tile < 128 && tile < tokens) tile *= 2;
  return tile;
}

}  // namespace

int gemm_row_groups(const LinearArguments& linear, int end) {
  const int tiles_in_group = linear.gated() ? 8 : 16;
  int groups = 0;
  for (int i = 0; i < std::min(end, linear.outputs()); ++i)
    groups += ceil_div(linear.projections[i].matrix.tiles(), tiles_in_group);
  return groups;
}

int expert_tile_tokens(const Gpu& gpu, const LinearArguments& linear, double tokens) {
  // Most experts should fit one tile, but the last of several is half empty, which makes wide ones dear.
  constexpr double kSpread = 1.5;
  constexpr int kNarrowTile = 64;
  const int wanted = static_cast<int>(kSpread * tokens) + 1;
  return tile_for(gpu, linear,
                  tokens < 1.5 * kNarrowTile && linear.has_common_formats() ? std::min(wanted, kNarrowTile) : wanted);
}

GemmPlan plan_gemm(const Gpu& gpu, const LinearArguments& linear, Phase phase) {
  const int tile = tile_for(gpu, linear, linear.tokens);
  // The split sets the order of a token's sums, so results that repeat need one that ignores the batch.
  if (gpu.deterministic && phase == Phase::prefill) return {tile, 1};
  const int tokens = gpu.deterministic ? 1 : linear.tokens;

  GemmPlan best{tile, 1};
  double least = std::numeric_limits<double>::max();
  for (int splits = 1; splits <= std::min(kMaxSplits, linear.projections[0].matrix.slices()); ++splits) {
    const double cycles = estimate_cycles(gpu, linear, tokens, {tile_for(gpu, linear, tokens), splits});
    if (cycles < least) {
      least = cycles;
      best.splits = splits;
    }
  }
  return best;
}

}  // namespace wayra::cuda
