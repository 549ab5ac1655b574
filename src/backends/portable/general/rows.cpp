// The ops that look at whole rows. How a row is shared out depends on its length alone, and so do its bits.

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/portable/general/general.h"
#include "backends/portable/general/plans.h"
#include "backends/portable/kernels/plain.h"
#include "base/portable.h"
#include "device/axes.h"

namespace wayra::portable {
namespace {

// A longer row is summed by several groups, in parts of kPartElements.
constexpr int64_t kLongestWholeRow = 1 << 15;
constexpr int64_t kPartElements = 1 << 13;

// Of the entries that a group sorts, which take two shared words each.
constexpr int kMostSortShift = 11;

// A team for each row, as wide as it takes to keep the row in registers.
PlainWalk walk_of_rows(const Limits& limits, const Shape& shape) {
  const int most = limits.software ? usual_threads(limits) : std::min(limits.max_threads, 1024);
  return make_walk(shape, 1, team_shift(shape[0], most));
}

int64_t reach_of_part(const Shape& shape) { return shape[0] > kLongestWholeRow ? kPartElements : shape[0]; }

PlainWalk walk_of_parts(const Limits& limits, const Shape& shape) {
  return make_walk(shape, ceil_div(shape[0], reach_of_part(shape)), team_shift(shape[0], usual_threads(limits)));
}

Shape with_rows_of(int64_t count, Shape shape) {
  shape[0] = count;
  return shape;
}

void launch_norm(Planner& planner, PlainNormParameters norm, Placed x, Placed out) {
  simplify_rows({&out, &x});
  norm.walk = walk_of_rows(planner.limits(), out.shape);
  norm.x = view_of(x);
  norm.result = view_of(out);
  const auto is_direct = [](const PlainView& view) {
    return view.count == 0 || (view.aligned != 0 && view.coding == kAsWord);
  };
  Grid grid = grid_for(planner.limits(), "plain_norm", norm.walk, 1);
  grid.variant.constants[0] =
      out.shape[0] <= kPieceElements << norm.walk.shift &&
      std::ranges::all_of(std::array{norm.x, norm.result, norm.weight, norm.bias, norm.residual}, is_direct);
  planner.launch(grid.variant, grid.groups, norm);
}

PlainNormParameters parameters_of(op::Norm op, const Shape& shape) {
  return {.centered = op.centered, .share = 1 / static_cast<float>(shape[0]), .epsilon = op.epsilon, .most = INFINITY};
}

void launch_reduce(Planner& planner, const Placed& x, const Placed& out, bool argmax, float divisor) {
  const PlainWalk walk = walk_of_parts(planner.limits(), x.shape);
  launch_walk(planner, "plain_reduce",
              PlainReduceParameters{walk, view_of(x), view_of(out), reach_of_part(x.shape), argmax, divisor}, 4);
}

Placed sum_parts(Planner& planner, const Placed& x) {
  const Placed sums = make_temporary(planner, Type::F32, with_rows_of(ceil_div(x.shape[0], kPartElements), x.shape));
  launch_reduce(planner, x, sums, false, 1);
  return sums;
}

// How many entries are left of `count` if only the first `keep` of every `span` are.
int64_t count_kept(int64_t count, int64_t span, int64_t keep) {
  return count / span * keep + std::min(count % span, keep);
}

// Two arrays of sort entries, which launches write in turn. None has more entries than the one before.
class EntryBuffers {
 public:
  EntryBuffers(Planner& planner, int64_t rows) : planner_(planner), rows_(rows) {}

  PlainEntries next(int64_t count) {
    std::swap(current_, other_);
    if (uses_++ < 2) current_ = planner_.workspace(sizeof(u64) * rows_ * count);
    return {current_, count};
  }

 private:
  Planner& planner_;
  int64_t rows_;
  Address current_, other_;
  int uses_ = 0;
};

void merge_runs(Planner& planner, PlainEntries entries, int64_t run, EntryBuffers& buffers, const Placed& out) {
  while (entries.count > run) {
    const int64_t keep = std::min(2 * run, out.shape[0]);
    const int64_t kept = count_kept(entries.count, 2 * run, keep);
    const PlainEntries target = entries.count > 2 * run ? buffers.next(kept) : PlainEntries{.count = kept};
    launch_walk(planner, "plain_merge",
                PlainMergeParameters{make_walk(out.shape, entries.count), view_of(out), entries, target, run, keep});
    entries = target;
    run = keep;
  }
}

// Sorts parts of each row. If few entries are wanted, the best of each part are sorted again until one part is left;
// otherwise the parts are merged.
void launch_sort(Planner& planner, PlainSortParameters sort, const Placed& out) {
  const int64_t wanted = out.shape[0];
  const int threads = usual_threads(planner.limits());
  const int most_shift = std::min(kMostSortShift, ceil_log2(planner.limits().shared_words + 1) - 2);
  EntryBuffers buffers(planner, out.shape.rows());
  sort.result = view_of(out);
  while (true) {
    const int64_t count = sort.source.count;
    sort.span_shift = ceil_log2(count);
    // Short parts take fewer steps, and more of them run side by side.
    if (sort.span_shift >= most_shift) sort.span_shift = std::min(std::max(ceil_log2(8 * wanted), 9), most_shift);
    const int span = 1 << sort.span_shift;
    sort.keep = static_cast<int>(std::min<int64_t>(wanted, span));
    sort.walk = make_walk(out.shape, ceil_div<int64_t>(count, span), ceil_log2(std::clamp(span / 2, 1, threads)));
    sort.target = count > span ? buffers.next(count_kept(count, span, sort.keep)) : PlainEntries{};
    launch_walk(planner, "plain_sort", sort, (2 << most_shift) / threads);
    if (count <= span) return;
    if (4 * wanted > span) return merge_runs(planner, sort.target, sort.keep, buffers, out);
    sort.source = sort.target;
  }
}

}  // namespace

void plan(Planner& planner, op::Norm op, const Inputs& in, Placed out) {
  launch_norm(planner, parameters_of(op, out.shape), in[0], out);
}

void plan(Planner& planner, op::L2Norm op, const Inputs& in, Placed out) {
  launch_norm(planner, {.share = 1, .most = 1 / op.epsilon}, in[0], out);
}

void plan_normalize(Planner& planner, const step::Normalize& step) {
  const Shape& shape = step.output.shape;
  const auto matrix = [&](const Operand& x) {
    return Placed(Layout::dense(x.type, {shape[0], shape.rows()}), address_of(x));
  };
  PlainNormParameters norm = parameters_of(step.norm.op, shape);
  norm.weight = view_of(step.norm.weight);
  if (step.norm.bias) norm.bias = view_of(*step.norm.bias);
  if (step.residual) norm.residual = view_of(matrix(*step.residual));
  launch_norm(planner, norm, matrix(step.input), matrix(step.output));
}

void plan(Planner& planner, op::Softmax op, const Inputs& in, Placed out) {
  Placed x = in[0];
  Placed mask = in.back();
  broadcast(mask, out.shape);
  simplify_rows({&out, &x, &mask});
  launch_walk(planner, "plain_softmax",
              PlainSoftmaxParameters{walk_of_rows(planner.limits(), out.shape), view_of(x),
                                     in.size() > 1 ? view_of(mask) : PlainView{}, view_of(out), op.scale},
              1);
}

void plan(Planner& planner, op::Reduce op, const Inputs& in, Placed out) {
  Placed x = in[0];
  simplify_rows({&out, &x});
  const bool argmax = op.kind == op::Reduce::Kind::argmax;
  const float divisor = op.kind == op::Reduce::Kind::mean ? static_cast<float>(x.shape[0]) : 1;
  if (argmax && x.shape[0] > kLongestWholeRow) {
    const int64_t parts = ceil_div(x.shape[0], kPartElements);
    const Placed entries = make_temporary(planner, Type::I32, {2 * parts, x.shape.rows()});
    launch_reduce(planner, x, entries, true, 1);
    return launch_sort(planner, {.source = {entries.data, parts}}, out);
  }
  while (x.shape[0] > kLongestWholeRow) x = sum_parts(planner, x);
  launch_reduce(planner, x, out, argmax, divisor);
}

void plan(Planner& planner, op::CumSum op, const Inputs& in, Placed out) {
  Placed x = in[0];
  simplify_rows({&out, &x});
  PlainScanParameters scan{walk_of_parts(planner.limits(), x.shape), view_of(x), view_of(out), reach_of_part(x.shape)};
  // Groups cannot wait for each other, so the sums before each part come from passes of their own.
  if (scan.walk.parts > 1) {
    const Placed sums = sum_parts(planner, x);
    const Placed totals = make_temporary(planner, Type::F32, sums.shape);
    plan(planner, op, {sums}, totals);
    scan.totals = totals.data;
  }
  launch_walk(planner, "plain_scan", scan, 4);
}

void plan(Planner& planner, op::Argsort op, const Inputs& in, Placed out) {
  Placed x = in[0];
  simplify_rows({&out, &x});
  launch_sort(
      planner,
      {.x = view_of(x), .source = {.count = x.shape[0]}, .falling = op.falling, .integers = x.type == Type::I32}, out);
}

}  // namespace wayra::portable
