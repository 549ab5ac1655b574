#include "ops/view.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace wayra::harness {

View View::random(Random& random) {
  View result;
  const int first_moved = static_cast<int>(random.below(2));
  for (int i = first_moved; i < kMaxDims; ++i) std::swap(result.order[i], result.order[i + random.below(kMaxDims - i)]);
  for (int& gap : result.padding) gap = random.below(3) == 0 ? static_cast<int>(random.below(5)) : 0;
  result.offset = static_cast<int>(random.below(5));
  result.name =
      fmt::format("axes {} padded {} at {}", fmt::join(result.order, ""), fmt::join(result.padding, ""), result.offset);
  return result;
}

Layout View::layout(Type type, const Shape& shape) const {
  const int64_t block = type_info(type).block;
  std::array axes = order;
  if (block > 1) std::iter_swap(axes.begin(), std::ranges::find(axes, 0));
  Layout result{type, shape};
  int64_t stride = 1;
  for (const int axis : axes) {
    if (axis == broadcast_axis) continue;
    result.strides[axis] = stride;
    stride *= shape[axis] + padding[axis] * (axis == 0 ? block : 1);
  }
  return result;
}

}  // namespace wayra::harness
