// The choice of a plan for each op, and the plans of products, attention and the recurrent ops.

#include "backends/portable/general/general.h"

#include <algorithm>

#include "backends/portable/general/plans.h"
#include "backends/portable/kernels/plain.h"
#include "base/error.h"
#include "base/portable.h"
#include "device/axes.h"

namespace wayra::portable {
namespace {

constexpr int kTileThreads = 256;
constexpr int kWordsOfThread = ceil_div(2 * kPlainTileDepth * kPlainTilePitch, kTileThreads);
constexpr int64_t kLeastTiledRows = 9;
constexpr int64_t kLeastSplitColumns = 128;

PlainProductParameters product_of(const Inputs& in, const Placed& out) {
  return {.a = view_of(in[0]),
          .x = view_of(in[1]),
          .result = view_of(out),
          .rows = out.shape[1],
          .share2 = std::max<int64_t>(out.shape[2] / in[0].shape[2], 1),
          .share3 = out.shape[3] / in[0].shape[3]};
}

void launch_dots(Planner& planner, PlainProductParameters product, const Shape& shape) {
  product.walk = make_walk(shape, shape[0], team_shift(product.a.count, usual_threads(planner.limits())));
  launch_walk(planner, "plain_dots", product, 1);
}

// With too few tiles for the device, the columns are split among groups, and their products summed.
void launch_tiles(Planner& planner, PlainProductParameters product, Placed out) {
  const int64_t columns = product.a.count;
  const int64_t across = ceil_div<int64_t>(out.shape[0], kPlainTile);
  Shape tiles{1, ceil_div<int64_t>(out.shape[1], kPlainTile), out.shape[2], out.shape[3]};
  const int64_t room = out.shape[3] > 1 ? 1 : int64_t{2} * planner.limits().compute_units / (across * tiles.rows());
  const int64_t splits = std::max<int64_t>(std::min(room, columns / kLeastSplitColumns), 1);
  product.reach = round_up<int64_t>(ceil_div(columns, splits), kPlainTileDepth);
  product.splits = static_cast<int>(splits);
  tiles[3] *= splits;
  product.walk = make_walk(tiles, across, ceil_log2(kTileThreads));
  if (splits == 1) return launch_walk(planner, "plain_product", product, kWordsOfThread);

  Placed partials = make_temporary(planner, Type::F32, {out.shape[0], out.shape[1], out.shape[2], splits});
  product.result = view_of(partials);
  launch_walk(planner, "plain_product", product, kWordsOfThread);
  swap_axes(partials, 0, 3);
  swap_axes(out, 0, 3);
  plan(planner, op::Reduce{op::Reduce::Kind::sum}, {partials}, out);
}

void plan_product(Planner& planner, const Inputs& in, const Placed& out, bool deterministic) {
  if (deterministic || out.shape[1] < kLeastTiledRows ||
      !planner.limits().allows(kTileThreads, kWordsOfThread * kTileThreads)) {
    launch_dots(planner, product_of(in, out), out.shape);
  } else {
    launch_tiles(planner, product_of(in, out), out);
  }
}

void plan(Planner& planner, op::ExpertMatMul /*op*/, const Inputs& in, const Placed& out) {
  PlainProductParameters product = product_of(in, out);
  product.ids = view_of(in[2]);
  product.experts = in[0].shape[2];
  launch_dots(planner, product, out.shape);
}

void plan(Planner& planner, op::SolveTri /*op*/, const Inputs& in, const Placed& out) {
  const PlainWalk walk = make_walk({1, 1, out.shape[2], out.shape[3]}, out.shape[0]);
  launch_walk(planner, "plain_solve", PlainSolveParameters{walk, view_of(in[0]), view_of(in[1]), view_of(out)});
}

void plan(Planner& planner, op::Attention op, const Inputs& in, const Placed& out) {
  const int threads = usual_threads(planner.limits());
  const int key_shift = team_shift(std::max(in[0].shape[0], out.shape[0]), threads);
  const int64_t parts = ceil_div<int64_t>(out.shape[0], kPieceElements << key_shift);
  const PlainAttentionParameters attention{.walk = make_walk(out.shape, parts, ceil_log2(threads)),
                                           .q = view_of(in[0]),
                                           .keys = view_of(in[1]),
                                           .values = view_of(in[2]),
                                           .sinks = in.size() > 7 ? view_of(in[7]) : PlainView{},
                                           .result = view_of(out),
                                           .positions = indices_of(in[3]),
                                           .row_starts = indices_of(in[4]),
                                           .page_starts = indices_of(in[5]),
                                           .pages = indices_of(in[6]),
                                           .share = out.shape[1] / in[1].shape[2],
                                           .cache_pages = in[1].shape[3],
                                           .key_shift = key_shift,
                                           .window = op.window,
                                           .causal = op.causal,
                                           .scale = op.scale,
                                           .soft_cap = op.soft_cap};
  launch_walk(planner, "plain_attention", attention, 4);
}

// From the three inputs before the states, which come last.
PlainRecurrence recurrence_of(const Inputs& in, const Placed& states, int slot_axis) {
  return {indices_of(in.end()[-4]), indices_of(in.end()[-3]), indices_of(in.end()[-2]), view_of(states),
          states.shape[slot_axis]};
}

void plan(Planner& planner, op::ShortConvolution /*op*/, const Inputs& in, const Placed& out) {
  const Placed& states = in.back();
  const PlainRecurrence recurrence = recurrence_of(in, states, 2);
  const int64_t channels = out.shape[0];
  const Placed loaded = make_temporary(planner, Type::F32, {channels, states.shape[1], recurrence.loads.count});
  PlainConvolutionParameters convolution{
      make_walk(out.shape, channels), view_of(in[0]), view_of(in[1]), view_of(loaded), view_of(out), recurrence};
  launch_walk(planner, "plain_convolution", convolution);
  convolution.walk = make_walk({1, recurrence.loads.count}, channels);
  convolution.saving = 1;
  launch_walk(planner, "plain_convolution", convolution);
}

void plan(Planner& planner, op::DeltaRule op, const Inputs& in, const Placed& out) {
  Placed states = in.back();
  swap_axes(states, 0, 1);
  const PlainRecurrence recurrence = recurrence_of(in, states, 3);
  const int threads = usual_threads(planner.limits());
  const int shift = team_shift(in[0].shape[0], threads);
  const PlainWalk walk =
      make_walk({1, out.shape[1], recurrence.loads.count}, round_up<int64_t>(out.shape[0], threads >> shift), shift);
  const int64_t spills = in[0].shape[0] - (kPieceElements << shift);
  const Address spilled = spills > 0 ? planner.workspace(sizeof(float) * walk.rows * walk.parts * spills) : Address{};
  launch_walk(planner, "plain_delta",
              PlainDeltaParameters{walk, view_of(in[0]), view_of(in[1]), view_of(in[2]), view_of(in[3]), view_of(in[4]),
                                   view_of(out), recurrence, spilled, in[0].shape[1], op.tiled, op.epsilon},
              4);
}

}  // namespace

bool supports_general(const step::Plain& step) {
  if (std::holds_alternative<op::DeltaRule>(step.op)) return step.inputs[0].shape[0] <= 1 << 30;
  if (std::holds_alternative<op::SetRows>(step.op) && step.inputs[1].shape[0] > INT32_MAX) return false;
  const auto is_readable = [](const Operand& x) { return is_cache_type(x.type) || x.type == Type::I32; };
  return !std::holds_alternative<op::Sample>(step.op) && std::ranges::all_of(step.inputs, is_readable);
}

void plan_general(Planner& planner, const step::Plain& step, bool deterministic) {
  const Inputs in(step.inputs.begin(), step.inputs.end());
  std::visit(
      [&]<class Kind>(Kind op) {
        if constexpr (std::is_same_v<Kind, op::Sample>) {
          fail("{} has no general kernel", op_name(op));
        } else if constexpr (std::is_same_v<Kind, op::MatMul>) {
          plan_product(planner, in, step.output, deterministic);
        } else {
          plan(planner, op, in, Placed(step.output));
        }
      },
      step.op);
}

}  // namespace wayra::portable
