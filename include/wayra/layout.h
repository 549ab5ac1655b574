#pragma once

#include <array>
#include <cstdint>

#include "wayra/shape.h"
#include "wayra/type.h"

namespace wayra {

// Where the elements of a tensor lie, relative to its first.
struct Layout {
  Type type = Type::F32;
  Shape shape;
  std::array<int64_t, kMaxDims> strides{};  // in elements; 0 broadcasts an axis

  static Layout dense(Type type, const Shape& shape) {
    return {type, shape, {1, shape[0], shape[0] * shape[1], shape[0] * shape[1] * shape[2]}};
  }

  // The elements from the first to the last, gaps included.
  int64_t reach() const {
    int64_t last = 0;
    for (int axis = 0; axis < kMaxDims; ++axis) last += (shape[axis] - 1) * strides[axis];
    return shape.elements() == 0 ? 0 : last + 1;
  }

  bool is_dense() const {
    const Layout packed = dense(type, shape);
    for (int axis = 0; axis < kMaxDims; ++axis) {
      if (shape[axis] != 1 && strides[axis] != packed.strides[axis]) return false;
    }
    return true;
  }
};

}  // namespace wayra
