#include "backends/cuda/experts.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/routing.h"

namespace wayra::cuda {
namespace {

int rows_of(const LinearArguments& linear) { return linear.projections[0].matrix.rows; }

LinearArguments with_tokens(LinearArguments linear, int tokens) {
  linear.tokens = tokens;
  return linear;
}

// Few slots seldom meet in an expert, so sorting them would spare little.
bool are_few(const ExpertSlots& slots) {
  const bool in_turn = slots.ids == nullptr && slots.router.logits == nullptr;
  return slots.count == slots.slots_per_output || slots.count <= (in_turn ? 2 * slots.experts : slots.experts / 2);
}

Overlap& emit_slots(Emitter& emitter, ExpertProduct product, bool is_first) {
  product.slots.is_first = is_first;
  Overlap& overlap = emitter.emit_matvec(with_tokens(product.linear, 1), product.slots).overlap;
  overlap.waits_first = is_first;
  return overlap;
}

// Roughly, in nanoseconds, for as much as its rings hold.
int fetching_time(const ExpertProduct& gated) {
  constexpr size_t kBytesPerNanosecond = 4000;
  constexpr size_t kMost = 3500;
  return static_cast<int>(
      std::min(2 * gated.linear.projections[0].matrix.bytes() * gated.slots.count / kBytesPerNanosecond, kMost));
}

// The tiles of one step's products.
class Grouping {
 public:
  Grouping(Emitter& emitter, const ExpertSlots& slots, int tile_tokens)
      : emitter_(emitter), sorting_{slots.ids, slots.count, slots.experts, tile_tokens}, weights_(slots.weights) {
    constexpr int kMostTokensInSort = 64;
    const size_t count = round_up(slots.count, 4);
    auto* words = emitter.reserve_array<int32_t>(Workspace::routing, 3 * count + size_t{2} * sorting_.most_tiles());
    sorting_.rows = words;
    sorting_.tiles = reinterpret_cast<ExpertTile*>(words + 3 * count);
    ExpertChoice choice;
    if (slots.router.logits != nullptr) {
      choice = {slots.router, slots.count / slots.router.used, words + count,
                reinterpret_cast<float*>(words + 2 * count)};
      sorting_.ids = choice.ids, weights_ = choice.weights;
    }
    if (choice.tokens > kMostTokensInSort) emitter.emit(choose_experts(emitter.gpu(), std::exchange(choice, {})));
    emitter.emit(sort_slots(emitter.gpu(), sorting_, choice));
  }

  int rows() const { return sorting_.most_tiles() * sorting_.tile_tokens; }

  PackedRows reserve_packed(const LinearArguments& consumer) {
    return emitter_.reserve_packed(with_tokens(consumer, rows()), sorting_.tile_tokens);
  }

  // Packs each row of an input into the rows of its slots.
  PackedRows scatter(const LinearArguments& linear, int slots_per_input) {
    const PackedRows packed = reserve_packed(linear);
    emitter_.emit(pack_rows(emitter_.gpu(), linear, {linear.norm, packed, {sorting_.rows, slots_per_input}}));
    // The products read the tiles as soon as they start.
    emitter_.launches().back().overlap.waits_first = true;
    return packed;
  }

  void multiply(const LinearArguments& linear, const PackedRows& input, const PackedRows& packed_output = {}) {
    const GemmArguments arguments{.linear = with_tokens(linear, rows()),
                                  .input = input,
                                  .packed_output = packed_output,
                                  .expert_tiles = sorting_.tiles};
    emitter_.emit_gemm(arguments);
  }

  // Leaves a row for each slot, to be gathered into the output.
  Unfinished multiply_last(const ExpertProduct& product, const PackedRows& input) {
    LinearArguments linear = product.linear;
    linear.residual = nullptr;
    float*& rows_output = linear.projections[0].output;
    rows_output = emitter_.reserve_array<float>(Workspace::partials, size_t{1} * rows() * rows_of(linear));
    multiply(linear, input);

    const ExpertSlots& slots = product.slots;
    Unfinished rest{with_tokens(product.linear, slots.count / slots.slots_per_output),
                    {rows_output, slots.slots_per_output, sorting_.rows, weights_}};
    rest.linear.projections[0].bias = nullptr;
    return rest;
  }

 private:
  Emitter& emitter_;
  SlotSorting sorting_;
  const float* weights_;
};

int tile_tokens_for(const Gpu& gpu, const LinearArguments& linear, const ExpertSlots& slots) {
  return expert_tile_tokens(gpu, linear, static_cast<double>(slots.count) / slots.experts);
}

}  // namespace

bool lower_small_router(Emitter& emitter, const LinearArguments& scores) {
  constexpr int kMostTokens = 64;
  const ExpertSlots tokens{
      .count = scores.tokens, .experts = 1, .input_stride = scores.columns(), .output_stride = rows_of(scores)};
  const bool suits = scores.tokens > MatvecPlan::kMaxTokens && scores.tokens <= kMostTokens &&
                     emitter.fits_matvec(with_tokens(scores, 1), tokens);
  if (suits) emit_slots(emitter, {scores, tokens}, false);
  return suits;
}

bool takes_strides(const Emitter& emitter, const ExpertProduct& product) {
  return are_few(product.slots) && emitter.fits_matvec(with_tokens(product.linear, 1), product.slots);
}

std::optional<Unfinished> lower_expert_product(Emitter& emitter, const ExpertProduct& product) {
  const auto& [linear, slots] = product;
  if (takes_strides(emitter, product)) {
    emit_slots(emitter, product, slots.ids != nullptr);
    return std::nullopt;
  }
  Grouping grouping(emitter, slots, tile_tokens_for(emitter.gpu(), linear, slots));
  return grouping.multiply_last(product, grouping.scatter(linear, slots.slots_per_input));
}

std::optional<Unfinished> lower_expert_layer(Emitter& emitter, LinearArguments gated, ExpertProduct down,
                                             bool is_routed) {
  const int used = down.slots.slots_per_output;
  const int width = rows_of(gated);
  const auto reserve_hidden = [&](size_t rows) {
    down.linear.input = gated.projections[0].output = emitter.reserve_array<float>(Workspace::hidden, rows * width);
  };
  if (are_few(down.slots)) {
    reserve_hidden(down.slots.count);
    ExpertProduct first{gated, down.slots};
    first.slots.slots_per_input = used, first.slots.slots_per_output = 1, first.slots.weights = nullptr;
    first.slots.router.factors = nullptr;
    first.slots.input_stride = gated.columns(), first.slots.output_stride = width;
    if (emitter.fits_matvec(with_tokens(gated, 1), first.slots) && takes_strides(emitter, down)) {
      Overlap& overlap = emit_slots(emitter, first, true);
      if (is_routed) overlap.waits_first = false, overlap.has_input = overlap.relay.waits_late = true;
      down.slots.weighs = true;
      down.slots.pause = fetching_time(first);
      emit_slots(emitter, down, false);
      return std::nullopt;
    }
  }
  const LinearArguments& rarer = gated.has_common_formats() ? down.linear : gated;
  Grouping grouping(emitter, down.slots, tile_tokens_for(emitter.gpu(), rarer, down.slots));
  const PackedRows input = grouping.scatter(gated, used);
  const PackedRows hidden = grouping.reserve_packed(down.linear);
  if (gated.can_pack_output() && width % kSliceColumns == 0) {
    grouping.multiply(gated, input, hidden);
  } else {
    reserve_hidden(grouping.rows());
    grouping.multiply(gated, input);
    emitter.emit(pack_rows(emitter.gpu(), with_tokens(down.linear, grouping.rows()), {.rows = hidden}));
  }
  return grouping.multiply_last(down, hidden);
}

}  // namespace wayra::cuda
