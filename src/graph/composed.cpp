#include "wayra/composed.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/portable.h"
#include "graph/shape_rules.h"

namespace wayra {
namespace {

constexpr std::array kSwapMiddle{0, 2, 1, 3};

// [size, keys, heads, batch] as a cache, in which the pages of each sequence follow those of the one before.
Tensor paged(const Tensor& x) {
  const auto [size, keys, heads, batch] = x.shape.extents;
  const int64_t padded = round_up<int64_t>(keys, kPageTokens);
  Tensor rows = x;
  if (padded != keys || batch != 1) {
    rows = permute(graph_of(x).temporary(x.type, {size, padded, batch, heads}), {0, 1, 3, 2});
    copy(x, slice(rows, 1, 0, keys));
  }
  const auto& strides = rows.strides;
  return view(rows, {size, kPageTokens, heads, padded / kPageTokens * batch},
              {strides[0], strides[1], strides[2], kPageTokens * strides[1]});
}

Sequences<Tensor> sequences_of(Graph& graph, int64_t queries, int64_t keys, int64_t batch) {
  const auto count = [&](const Shape& shape, int64_t first, int64_t step) {
    return reshape(fill(graph, Type::I32, shape, static_cast<double>(first), static_cast<double>(step)),
                   shape.elements());
  };
  const int64_t pages = ceil_div<int64_t>(keys, kPageTokens);
  const Tensor page_starts = count(batch, 0, pages);
  const Tensor table = count(batch * pages, 0, 1);
  if (queries <= keys)
    return {count({queries, batch}, keys - queries, 1), count(batch + 1, 0, queries), page_starts, table};
  // The rows of a sequence have rising positions, so here each query is a sequence of its own.
  const int64_t rows = queries * batch;
  return {count(rows, keys - 1, 0), count(rows + 1, 0, 1),
          reshape(repeat(transpose(page_starts), {queries, batch}), rows), table};
}

void check_attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  const auto rule = [&](bool holds, std::string_view text) {
    require(holds, "FLASH_ATTN_EXT of {} {}, {} {}, {} {}: {}", q.type, q.shape, k.type, k.shape, v.type, v.shape,
            text);
  };
  rule(is_float(q.type) && is_cache_type(k.type) && is_cache_type(v.type),
       "q must be floats, and k and v floats, Q8_0 or Q4_0");
  rule(k.shape[0] == q.shape[0] && k.shape[3] == q.shape[3], "q and k must have one head size and batch");
  rule(v.shape == Shape(v.shape[0], k.shape[1], k.shape[2], k.shape[3]),
       "v must have the extents of k, but for the first");
  rule(k.shape[2] > 0 && q.shape[2] % k.shape[2] == 0, "the heads of q must be a multiple of those of k");
  rule(k.shape[1] >= (options.causal ? q.shape[1] : 1), "it needs a key, and if it is causal one for each query");
}

}  // namespace

Tensor transpose(const Tensor& x) { return permute(x, {1, 0, 2, 3}); }

Tensor pad(const Tensor& x, const std::array<int64_t, kMaxDims>& before, const std::array<int64_t, kMaxDims>& after) {
  const auto is_count = [](int64_t count) { return count >= 0 && count <= INT32_MAX; };
  require(!is_quantized(x.type) && std::ranges::all_of(before, is_count) && std::ranges::all_of(after, is_count),
          "PAD of {} {}: it takes floats or I32, and counts from 0 to 2^31 - 1", x.type, x.shape);
  Shape shape = x.shape;
  for (int axis = 0; axis < kMaxDims; ++axis) shape[axis] += before[axis] + after[axis];
  const Tensor whole = fill(graph_of(x), x.type, shape, 0);
  Tensor middle = whole;
  for (int axis = 0; axis < kMaxDims; ++axis) middle = slice(middle, axis, before[axis], x.shape[axis]);
  copy(x, middle);
  return whole;
}

Tensor acc(const Tensor& a, const Tensor& b, const std::array<int64_t, kMaxDims>& strides, int64_t offset) {
  try {
    const Tensor whole = cast(a, a.type);
    const Tensor part = view(whole, b.shape, strides, offset);
    copy(part + b, part);
    return whole;
  } catch (const Error& error) {
    fail("ACC of {} {}, {} {}: {}", a.type, a.shape, b.type, b.shape, error.what());
  }
}

Tensor sum(const Tensor& x) {
  require(is_float(x.type), "SUM of {} {}: it takes F32, F16 or BF16", x.type, x.shape);
  return sum_rows(reshape(x, x.shape.elements()));
}

Tensor group_norm(const Tensor& x, int64_t groups, float epsilon) {
  require(is_float(x.type) && groups > 0 && x.shape[2] % groups == 0,
          "GROUP_NORM of {} {}: it takes floats, whose channels on axis 2 make {} equal groups", x.type, x.shape,
          groups);
  const Shape rows{x.shape[0] * x.shape[1] * (x.shape[2] / groups), groups, x.shape[3]};
  return reshape(norm(reshape(x, rows), epsilon), x.shape);
}

Tensor glu(op::Unary::Kind activation, const Tensor& gate, const Tensor& up) {
  require(gate.shape == up.shape, "GLU of {} {}, {} {}: both must have one shape", gate.type, gate.shape, up.type,
          up.shape);
  return unary({activation}, gate) * up;
}

Tensor glu(op::Unary::Kind activation, const Tensor& x) {
  require(x.shape[0] % 2 == 0, "GLU of {} {}: a row must have two equal halves", x.type, x.shape);
  const int64_t half = x.shape[0] / 2;
  return glu(activation, slice(x, 0, 0, half), slice(x, 0, half, half));
}

std::vector<float> rope_frequencies(int dimensions, double base, double factor) {
  require(dimensions > 0 && dimensions % 2 == 0 && base > 0,
          "ROPE needs an even number of dimensions and a base above 0, not {} and {}", dimensions, base);
  std::vector<float> frequencies(dimensions / 2);
  for (int i = 0; i < dimensions / 2; ++i)
    frequencies[i] = static_cast<float>(factor * std::pow(base, -2.0 * i / dimensions));
  return frequencies;
}

std::vector<int32_t> rope_axes(std::span<const int> sections, bool interleaved) {
  const auto count = static_cast<int32_t>(sections.size());
  std::vector<int32_t> axes;
  for (int32_t axis = 0; axis < count; ++axis) {
    require(sections[axis] >= 0, "ROPE cannot have a section of {} pairs", sections[axis]);
    axes.insert(axes.end(), sections[axis], axis);
  }
  // Axis 0 takes the turns of those that have had all of theirs.
  for (int32_t i = 0; interleaved && i < std::ssize(axes); ++i)
    axes[i] = i / count < sections[i % count] ? i % count : 0;
  return axes;
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  check_attention(q, k, v, options);
  const auto [size, queries, heads, batch] = q.shape.extents;
  const Tensor by_token = permute(q, kSwapMiddle);
  const Tensor rows =
      reshape(q.type == Type::F32 ? by_token : cast(by_token, Type::F32), {size, heads, queries * batch});
  const op::Attention op{options.scale.value_or(1 / std::sqrt(static_cast<float>(size))), options.window,
                         options.causal, options.soft_cap};
  const Tensor keys = paged(k);
  const Tensor values = paged(v);
  const Tensor mixed =
      attention(rows, keys, values, sequences_of(graph_of(q), queries, k.shape[1], batch), op, options.sinks);
  return permute(reshape(mixed, {v.shape[0], heads, queries, batch}), kSwapMiddle);
}

}  // namespace wayra
