#include <algorithm>

#include "backends/cuda/matvec.h"

namespace wayra::cuda {
namespace {

constexpr int kMaxTileSums = 256;  // tiles times tokens in a block, which bounds the shared memory for their sums

int count_groups(const LinearArguments& linear, int tiles, int end = kMaxProjections) {
  int groups = 0;
  for (int i = 0; i < std::min(end, linear.outputs()); ++i)
    groups += ceil_div(linear.projections[i].matrix.tiles(), tiles);
  return groups;
}

// The fewest that will do with `groups` groups.
int tiles_in_group(const LinearArguments& linear, int groups) {
  const int most = std::min(MatvecPlan::kMaxTiles, kMaxTileSums / linear.tokens / (linear.gated() ? 2 : 1));
  int tiles = std::min(ceil_div(count_groups(linear, 1), groups), most);
  while (tiles < most && count_groups(linear, tiles) > groups) ++tiles;
  return tiles;
}

// Wider formats get fewer warps: their chunks are larger, and need less arithmetic for each byte.
bool share_rings(MatvecPlan& plan) {
  const LinearArguments& linear = plan.linear;
  const int sides = linear.gated() ? 2 : 1;
  for (int i = 0; i < linear.outputs(); ++i) {
    MatvecPlan::Share& share = plan.shares[i];
    const int slots = (plan.shared_bytes - plan.rings_start) /
                      (sides * (linear.projections[i].matrix.chunk_bytes() + MatvecPlan::kBarrierBytes));
    if (slots < 2) return false;
    const int chunks = plan.tiles * plan.part_chunks;
    const int most_warps = std::min(plan.warps / sides, chunks <= slots ? slots : slots / 2);
    share.chunks_per_warp = ceil_div(chunks, most_warps);
    share.warps = ceil_div(chunks, share.chunks_per_warp);
    share.depth = std::min(MatvecPlan::kMaxDepth, slots / share.warps);
  }
  return true;
}

}  // namespace

std::optional<MatvecPlan> plan_matvec(const Gpu& gpu, const LinearArguments& linear, Footprint footprint) {
  const bool aligned =
      linear.columns() % 4 == 0 && is_float4_aligned(linear.input) && is_float4_aligned(linear.norm.weight);
  if (linear.tokens > MatvecPlan::kMaxTokens || !aligned || linear.norm.centered || linear.norm.bias != nullptr) {
    return std::nullopt;
  }
  // A block holds up to 64 chunks of input, or up to 16 for each token where more parts would cost more than a short
  // ring.
  const int most_chunks = std::max(64 / linear.tokens, 16);
  MatvecPlan plan{.linear = linear};
  const int chunks = linear.projections[0].matrix.chunks();
  plan.part_chunks = ceil_div(chunks, ceil_div(chunks, most_chunks));
  plan.parts = ceil_div(chunks, plan.part_chunks);
  const int wanted_blocks = gpu.multiprocessors * (gpu.bulk_copies ? 1 : 2);
  plan.tiles = tiles_in_group(linear, std::max(wanted_blocks / plan.parts, 1));
  plan.groups = count_groups(linear, plan.tiles);
  if (plan.groups > kMaxGridRows) return std::nullopt;
  for (int i = 0; i < kMaxProjections; ++i) plan.shares[i].first_group = count_groups(linear, plan.tiles, i);

  const int sides = linear.gated() ? 2 : 1;
  plan.block_outputs = plan.tiles * kTileRows * linear.tokens;
  plan.warps = !gpu.bulk_copies ? 16 : footprint == Footprint::registers ? MatvecPlan::kMaxWarps : 12;

  plan.token_reciprocal = ceil_div(1 << 16, linear.tokens);
  plan.inverse_columns = 1 / static_cast<float>(linear.columns());
  plan.rows_start =
      round_up(MatvecPlan::kSumsStart + (sides * plan.tiles + plan.warps) * linear.tokens * kTileRows * 4, 128);
  plan.inputs_start = plan.rows_start + plan.tiles * kTileRows * static_cast<int>(sizeof(MatvecPlan::Row));
  plan.codebook_start =
      plan.inputs_start + linear.tokens * plan.part_chunks * static_cast<int>(sizeof(MatvecPlan::InputChunk));
  int codebook_bytes = 0;
  for (const auto& projection : linear.projections)
    codebook_bytes = std::max(codebook_bytes, projection.matrix.codebook_bytes);
  plan.shared_bytes = plan.rings_start = plan.codebook_start + codebook_bytes;
  if (!gpu.bulk_copies) {
    if (plan.shared_bytes > gpu.block_shared_bytes) return std::nullopt;
    for (MatvecPlan::Share& share : plan.shares) {
      share.warps = plan.warps / sides;
      share.chunks_per_warp = ceil_div(plan.tiles * plan.part_chunks, share.warps);
    }
    return plan;
  }
  // The system keeps 1 KiB for each block.
  plan.shared_bytes = (gpu.block_shared_bytes - 1024) / 2 + (footprint == Footprint::shared_memory ? 512 : -512);
  return share_rings(plan) ? std::optional(plan) : std::nullopt;
}

}  // namespace wayra::cuda
