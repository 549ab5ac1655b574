// The ops that give each element from a few others.

#include <algorithm>
#include <cmath>

#include "backends/portable/general/general.h"
#include "backends/portable/general/plans.h"
#include "backends/portable/kernels/activations.h"
#include "backends/portable/kernels/plain.h"
#include "base/portable.h"
#include "device/axes.h"

namespace wayra::portable {
namespace {

static_assert(kUnarySoftCap == static_cast<int>(op::Unary::Kind::soft_cap));
static_assert(kBinaryClampedSwiglu == static_cast<int>(op::Binary::Kind::clamped_swiglu));
static_assert(kPageTokens == 1 << kPlainPageShift && op::Mask::kBits == 32);

constexpr int kPatchThreads = 32;  // see PlainTransposeParameters

PlainCopyParameters copy_between(const Placed& from, const Placed& to) {
  const auto view = from.type == to.type ? bits_of : view_of;
  return {.source = view(from), .target = view(to)};
}

// Over the rows of `shape`.
void launch_copy(Planner& planner, PlainCopyParameters copy, const Shape& shape) {
  if (copy.target.coding >= kAsQ8_0) {
    copy.walk = make_walk(shape, shape[0] / kCacheBlock);
    return launch_walk(planner, "plain_quantize", copy);
  }
  // Small teams leave few threads idle at the end of a row.
  const int shift = team_shift(shape[0], std::min(planner.limits().max_threads, 32));
  copy.walk = make_walk(shape, ceil_div<int64_t>(shape[0], kPieceElements << shift), shift);
  launch_walk(planner, "plain_copy", copy);
}

void launch_transpose(Planner& planner, Placed from, const Placed& to) {
  swap_axes(from, 0, 1);
  const PlainCopyParameters copy = copy_between(from, to);
  PlainTransposeParameters transpose{.source = copy.source, .target = copy.target, .patch_shift = 3, .tile_shift = 0};
  const int threads = usual_threads(planner.limits());
  const int along = 1 << (transpose.patch_shift + transpose.tile_shift);
  const int64_t tiles = ceil_div<int64_t>(to.shape[1], int64_t{4} * along);
  transpose.walk = make_walk({1, tiles, to.shape[2], to.shape[3]},
                             ceil_div<int64_t>(to.shape[0], int64_t{4} * (threads / along)), ceil_log2(threads));
  launch_walk(planner, "plain_transpose", transpose);
}

PlainWalk walk_of_fours(const Shape& shape) { return make_walk(shape, ceil_div<int64_t>(shape[0], 4)); }

void launch_elements(Planner& planner, PlainElementsParameters elements, const Placed& out) {
  elements.walk = make_walk(out.shape, out.shape[0]);
  elements.result = view_of(out);
  launch_walk(planner, "plain_elements", elements);
}

// What a float leaves of a double.
float rest_of(double x) {
  const auto rounded = static_cast<float>(x);
  return std::isfinite(rounded) ? static_cast<float>(x - rounded) : 0;
}

}  // namespace

void plan(Planner& planner, op::Copy op, const Inputs& in, Placed out) {
  Placed x = in[0];
  if (!simplify_copy(x, out)) {
    const Placed staged = make_temporary(planner, staging_layout(x, out).type, x.shape);
    plan(planner, op, {x}, staged);
    plan(planner, op, {staged}, out);
  } else if (is_transposed(x, out) && planner.limits().max_threads >= kPatchThreads) {
    launch_transpose(planner, x, out);
  } else {
    launch_copy(planner, copy_between(x, out), out.shape);
  }
}

Operand dense_copy(Planner& planner, const Operand& x) {
  if (x.is_dense()) return x;
  const Placed copy = make_temporary(planner, x.type, x.shape);
  plan(planner, op::Copy{}, {x}, copy);
  return as_operand(copy);
}

void write_densely(Planner& planner, const Operand& y, const std::function<void(const Operand&)>& write) {
  if (y.is_dense()) return write(y);
  const Placed dense = make_temporary(planner, y.type, y.shape);
  write(as_operand(dense));
  plan(planner, op::Copy{}, {dense}, y);
}

void plan(Planner& planner, op::GetRows /*op*/, const Inputs& in, Placed out) {
  PlainCopyParameters copy = copy_between(in[0], out);
  copy.route = kRouteGather;
  copy.ids = view_of(in[1]);
  copy.id_limit = in[0].shape[1];
  launch_copy(planner, copy, out.shape);
}

void plan(Planner& planner, op::SetRows /*op*/, const Inputs& in, Placed out) {
  PlainCopyParameters copy = copy_between(in[0], out);
  copy.route = kRouteScatter;
  copy.ids = view_of(in[1]);
  copy.id_limit = out.shape[1];
  // Sorting brings equal ids together, so that all but the last can stand down.
  if (in[1].shape[0] > 1) {
    const Placed order = make_temporary(planner, Type::I32, in[1].shape);
    plan(planner, op::Argsort{}, {in[1]}, order);
    copy.order = order.data;
  }
  launch_copy(planner, copy, in[0].shape);
}

void plan(Planner& planner, op::CacheAppend /*op*/, const Inputs& in, Placed out) {
  PlainCopyParameters copy = copy_between(in[0], out);
  if (out.type == Type::F16) copy.target.coding = kAsFiniteF16;
  copy.route = kRouteAppend;
  copy.ids = view_of(in[1]);
  copy.id_limit = out.shape[3] * kPageTokens;
  launch_copy(planner, copy, in[0].shape);
}

void plan(Planner& planner, op::Binary op, const Inputs& in, Placed out) {
  Placed a = in[0];
  Placed b = in[1];
  broadcast(b, out.shape);
  simplify_elements({&out, &a, &b});
  launch_walk(
      planner, "plain_map",
      PlainMapParameters{walk_of_fours(out.shape), view_of(a), view_of(b), view_of(out), static_cast<int>(op.kind)});
}

void plan(Planner& planner, op::Unary op, const Inputs& in, Placed out) {
  Placed x = in[0];
  simplify_elements({&out, &x});
  launch_walk(planner, "plain_map",
              PlainMapParameters{
                  walk_of_fours(out.shape), view_of(x), {}, view_of(out), static_cast<int>(op.kind), op.a, op.b});
}

void plan(Planner& planner, op::Fill op, const Inputs& /*in*/, Placed out) {
  PlainElementsParameters elements{.kind = kElementFill,
                                   .fill = {.first = static_cast<float>(op.first),
                                            .first_rest = rest_of(op.first),
                                            .rise = static_cast<float>(op.step),
                                            .rise_rest = rest_of(op.step)}};
  if (out.type == Type::I32) {
    elements = {.kind = kElementWholeFill, .fill = {static_cast<i64>(op.first), static_cast<i64>(op.step)}};
  }
  op.step == 0 ? simplify_elements({&out}) : simplify_rows({&out});
  launch_elements(planner, elements, out);
}

void plan(Planner& planner, op::Repeat /*op*/, const Inputs& in, Placed out) {
  Placed x = in[0];
  const Shape shape = x.shape;
  if (only_broadcasts(shape, out.shape)) {
    broadcast(x, out.shape);
    return plan(planner, op::Copy{}, {x}, out);
  }
  launch_elements(
      planner, {.x = view_of(x), .kind = kElementRepeat, .extent1 = shape[1], .extent2 = shape[2], .extent3 = shape[3]},
      out);
}

void plan(Planner& planner, op::Tri op, const Inputs& in, Placed out) {
  launch_elements(planner, {.x = view_of(in[0]), .kind = kElementTri, .lowest = op.lowest, .highest = op.highest}, out);
}

void plan(Planner& planner, op::Mask /*op*/, const Inputs& in, Placed out) {
  const PlainMask mask{view_of(in[1]), indices_of(in[2]), in[1].shape[1]};
  launch_elements(planner, {.x = view_of(in[0]), .kind = kElementMask, .mask = mask}, out);
}

void plan(Planner& planner, op::Rope op, const Inputs& in, Placed out) {
  const PlainRope rope{.positions = view_of(in[1]),
                       .frequencies = view_of(in[2]),
                       .pair_axes = in.size() > 3 ? indices_of(in[3]) : PlainIndices{},
                       .axes = in[1].shape[1],
                       .halves = op.pairing == op::Rope::Pairing::halves,
                       .magnitude = op.magnitude};
  launch_elements(planner, {.x = view_of(in[0]), .kind = kElementRope, .rope = rope}, out);
}

}  // namespace wayra::portable
