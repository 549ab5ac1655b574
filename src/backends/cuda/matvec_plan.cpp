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
    // As few as end as soon, and then as many for each of the four schedulers.
    share.warps = std::min(round_up(ceil_div(chunks, ceil_div(chunks, most_warps)), 4 / sides), most_warps);
    share.depth = std::min(MatvecPlan::kMaxDepth, slots / share.warps);
  }
  return true;
}

bool is_suited(const LinearArguments& linear, const ExpertSlots& slots) {
  const bool aligned_input = linear.columns() % 4 == 0 && slots.input_stride % 4 == 0 &&
                             is_float4_aligned(linear.input) && is_float4_aligned(linear.norm.weight);
  const bool aligned_residual =
      linear.residual == nullptr || (is_float4_aligned(linear.residual) && linear.projections[0].matrix.rows % 4 == 0);
  return linear.tokens <= MatvecPlan::kMaxTokens && slots.count <= ExpertSlots::kMaxCount && aligned_input &&
         aligned_residual && !linear.norm.centered && linear.norm.bias == nullptr;
}

bool has_aligned_outputs(const LinearArguments& linear, const ExpertSlots& slots) {
  const auto is_aligned = [](const auto& own) { return own.matrix.rows % 4 == 0 && is_float4_aligned(own.output); };
  return slots.output_stride % 4 == 0 &&
         std::all_of(linear.projections, linear.projections + linear.outputs(), is_aligned);
}

// More parts cost a hand-off between blocks, but each reads less of the input and has more room for its rings.
void divide_columns(MatvecPlan& plan) {
  const int chunks = plan.linear.projections[0].matrix.chunks();
  if (plan.slots.count > 0) {
    plan.part_chunks = chunks;
    plan.parts = plan.slots.slots_per_output;
    plan.layers = plan.slots.count / plan.parts;
    return;
  }
  constexpr int kMostUndivided = 24;
  constexpr int kMostChunks = 32;
  constexpr int kMostInputs = 64;  // chunks of all tokens
  constexpr int kMostParts = 4;    // unless the inputs would be more than twice that
  const int inputs = chunks * plan.linear.tokens;
  const int wanted =
      std::max({chunks > kMostUndivided ? 2 : 1, ceil_div(chunks, kMostChunks), ceil_div(inputs, kMostInputs)});
  const int needed = ceil_div(inputs, 2 * kMostInputs);
  plan.part_chunks = ceil_div(chunks, std::max(std::min(wanted, kMostParts), needed));
  plan.parts = ceil_div(chunks, plan.part_chunks);
}

// Halving the columns can even out the blocks of a long product by more than the hand-off costs.
void divide_rows(MatvecPlan& plan, int blocks) {
  constexpr int kHandOffChunks = 16;
  const LinearArguments& linear = plan.linear;
  plan.tiles = tiles_in_group(linear, std::max(blocks / plan.parts / plan.layers, 1));
  if (plan.parts > 1 || plan.slots.count > 0 || linear.tokens > 1 || plan.part_chunks % 2 != 0) return;
  const int tiles = tiles_in_group(linear, std::max(blocks / 2, 1));
  const int saved = (2 * plan.tiles - tiles) * plan.part_chunks / (linear.gated() ? 1 : 2);
  if (saved >= kHandOffChunks && 2 * count_groups(linear, tiles) <= blocks)
    plan.tiles = tiles, plan.parts = 2, plan.part_chunks /= 2;
}

// Returns where the rings can start.
int lay_out_shared_memory(MatvecPlan& plan) {
  const LinearArguments& linear = plan.linear;
  const int tile_sums = ((linear.gated() ? 2 : 1) * plan.tiles + plan.warps) * linear.tokens;
  plan.rows_start = round_up(MatvecPlan::kSumsStart + tile_sums * kTileRows * 4, 128);
  plan.residuals_start = plan.rows_start + plan.tiles * kTileRows * static_cast<int>(sizeof(MatvecPlan::Row));
  const int residual_bytes = linear.residual != nullptr ? plan.tiles * kTileRows * linear.tokens * 4 : 0;
  plan.inputs_start = round_up(plan.residuals_start + residual_bytes, 128);
  plan.codebook_start =
      plan.inputs_start + linear.tokens * plan.part_chunks * static_cast<int>(sizeof(MatvecPlan::InputChunk));
  int codebook_bytes = 0;
  for (const auto& own : linear.projections) codebook_bytes = std::max(codebook_bytes, own.matrix.codebook_bytes);
  return plan.codebook_start + codebook_bytes;
}

}  // namespace

std::optional<MatvecPlan> plan_matvec(const Gpu& gpu, const LinearArguments& linear, Footprint footprint,
                                      const ExpertSlots& slots) {
  if (!is_suited(linear, slots)) return std::nullopt;
  MatvecPlan plan{.linear = linear, .slots = slots};
  divide_columns(plan);
  divide_rows(plan, gpu.multiprocessors * (gpu.bulk_copies ? 1 : 2));
  plan.groups = count_groups(linear, plan.tiles);
  if (plan.groups > kMaxGridRows || plan.layers > kMaxGridRows) return std::nullopt;
  for (int i = 0; i < kMaxProjections; ++i) {
    plan.shares[i].first_group = i < linear.outputs() ? count_groups(linear, plan.tiles, i) : kMaxGridRows;
  }

  const int sides = linear.gated() ? 2 : 1;

  plan.warps = !gpu.bulk_copies ? 16 : footprint == Footprint::registers ? MatvecPlan::kMaxWarps : 12;

  // Each round of outputs waits for the other parts' letters, but four rows at once are four times the code.
  const int outputs = plan.tiles * kTileRows * linear.tokens;
  plan.output_rows = outputs > plan.warps * 32 && has_aligned_outputs(linear, slots) ? 4 : 1;
  plan.block_outputs = outputs / plan.output_rows;
  if (plan.output_rows > 1) plan.letters = sides + (linear.norm.weight != nullptr ? 1 : 0);
  plan.token_reciprocal = ceil_div(1 << 16, linear.tokens);
  plan.slot_reciprocal = ceil_div(1 << 16, slots.slots_per_input);
  plan.inverse_columns = 1 / static_cast<float>(linear.columns());
  plan.shared_bytes = plan.rings_start = lay_out_shared_memory(plan);
  if (!gpu.bulk_copies) {
    if (plan.shared_bytes > gpu.block_shared_bytes) return std::nullopt;
    for (MatvecPlan::Share& share : plan.shares) share.warps = plan.warps / sides;
    return plan;
  }
  // The system keeps 1 KiB for each block.
  plan.shared_bytes = (gpu.block_shared_bytes - 1024) / 2 + (footprint == Footprint::shared_memory ? 512 : -512);
  return share_rings(plan) ? std::optional(plan) : std::nullopt;
}

void fill_gpu(const Gpu& gpu, MatvecPlan& plan) {
  if (gpu.pdl) plan.groups = std::max(plan.groups, gpu.multiprocessors / plan.parts);
}

void declare_traffic(Traffic& traffic, const MatvecPlan& plan) {
  const LinearArguments& linear = plan.linear;
  const ExpertSlots& slots = plan.slots;
  if (slots.count == 0) declare_weights(traffic, linear);
  const size_t last_input = slots.count == 0 ? 0 : (slots.count - 1) / slots.slots_per_input;
  traffic.inputs = {{linear.input, last_input * slots.input_stride + size_t{1} * linear.tokens * linear.columns()}};
  if (slots.router.logits != nullptr) {
    traffic.logits = {slots.router.logits, size_t{1} * slots.count / slots.router.used * slots.experts};
    // The input has long been there when they come.
    if (slots.is_first) traffic.inputs = {traffic.logits};
  }
  traffic.can_wait_late = true;
  const size_t rows = size_t{1} * plan.layers * linear.tokens;
  if (linear.residual != nullptr) traffic.late_input = {linear.residual, rows * linear.projections[0].matrix.rows};
  const bool has_gaps = plan.layers > 1 && slots.output_stride != linear.projections[0].matrix.rows;
  const auto own_outputs = std::span(linear.projections, linear.outputs());
  if (has_gaps || !std::ranges::all_of(own_outputs, is_float4_aligned, &LinearArguments::Projection::output)) return;
  for (const LinearArguments::Projection& own : own_outputs) {
    traffic.outputs.emplace_back(own.output, rows * own.matrix.rows);
  }
}

}  // namespace wayra::cuda
