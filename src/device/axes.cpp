#include "device/axes.h"

#include <algorithm>
#include <utility>

namespace wayra {
namespace {

using Layouts = std::initializer_list<Layout*>;

void swap_all(Layouts layouts, int a, int b) {
  for (Layout* x : layouts) swap_axes(*x, a, b);
}

// By the first layout's strides, with the axes of extent 1 last.
void sort_axes(Layouts layouts, int first) {
  const Layout& leader = **layouts.begin();
  const auto key = [&](int axis) { return std::pair(leader.shape[axis] == 1, leader.strides[axis]); };
  for (int sorted = first + 1; sorted < kMaxDims; ++sorted) {
    for (int axis = sorted; axis > first && key(axis) < key(axis - 1); --axis) swap_all(layouts, axis, axis - 1);
  }
}

void merge_axes(Layouts layouts, int first) {
  for (int axis = kMaxDims - 1; axis > first; --axis) {
    const auto continues = [&](const Layout* x) {
      return x->strides[axis] == x->strides[axis - 1] * x->shape[axis - 1];
    };
    if (!std::ranges::all_of(layouts, continues)) continue;
    for (Layout* x : layouts) x->shape[axis - 1] *= std::exchange(x->shape[axis], 1);
  }
}

void simplify(Layouts layouts, int first_sorted, int first_merged) {
  sort_axes(layouts, first_sorted);
  merge_axes(layouts, first_merged);
  sort_axes(layouts, first_sorted);
}

bool take_shape(Layout& x, const Shape& shape) {
  if (!x.is_dense() || shape[0] % type_info(x.type).block != 0) return false;
  x = Layout::dense(x.type, shape);
  return true;
}

void view_as_halves(Layout& x) {
  const auto halves = [&](int64_t elements) { return static_cast<int64_t>(byte_size(x.type, elements) / 2); };
  x = {Type::F16,
       {halves(x.shape[0]), x.shape[1], x.shape[2], x.shape[3]},
       {1, halves(x.strides[1]), halves(x.strides[2]), halves(x.strides[3])}};
}

}  // namespace

void broadcast(Layout& x, const Shape& shape) {
  for (int axis = 0; axis < kMaxDims; ++axis) {
    if (x.shape[axis] == 1) x.strides[axis] = 0;
  }
  x.shape = shape;
}

bool only_broadcasts(const Shape& from, const Shape& to) {
  return std::ranges::equal(from.extents, to.extents, [](int64_t a, int64_t b) { return a == 1 || a == b; });
}

void swap_axes(Layout& x, int a, int b) {
  std::swap(x.shape[a], x.shape[b]);
  std::swap(x.strides[a], x.strides[b]);
}

void simplify_rows(Layouts layouts) { simplify(layouts, 1, 1); }

void simplify_elements(Layouts layouts) {
  // Blocks must stay along axis 0.
  if (std::ranges::any_of(layouts, [](const Layout* x) { return is_quantized(x->type); })) {
    return simplify(layouts, 1, 0);
  }
  simplify(layouts, 0, 0);
  if (layouts.size() < 2) return;
  const Layout& source = *layouts.begin()[1];
  for (int axis = 2; axis < kMaxDims; ++axis) {
    if (source.strides[0] > 1 && source.strides[axis] == 1 && source.shape[axis] > 1) swap_all(layouts, 1, axis);
  }
}

bool is_transposed(const Layout& from, const Layout& to) {
  constexpr int64_t kLeastExtent = 8;
  return to.strides[0] == 1 && from.strides[0] > 1 && from.strides[1] == 1 && !is_quantized(to.type) &&
         std::min(to.shape[0], to.shape[1]) >= kLeastExtent;
}

bool simplify_copy(Layout& from, Layout& to) {
  if (from.shape != to.shape && !take_shape(from, to.shape) && !take_shape(to, from.shape)) return false;
  if (from.type == to.type && is_quantized(to.type)) {
    view_as_halves(from);
    view_as_halves(to);
  }
  simplify_elements({&to, &from});
  return true;
}

Layout staging_layout(const Layout& from, const Layout& to) {
  return Layout::dense(is_quantized(from.type) && !is_quantized(to.type) ? to.type : from.type, from.shape);
}

}  // namespace wayra
