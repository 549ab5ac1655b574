#pragma once

#include "backends/cuda/kernels/ptx.cuh"
#include "device/program.h"

namespace wayra::cuda {

struct Index {
  int64_t at[kMaxDims] = {};
};

// An operand of any strides, as a kernel's argument.
struct View {
  std::byte* data;
  int64_t shape[kMaxDims];
  int64_t strides[kMaxDims];

  // An axis of extent 1 is broadcast.
  View(const Operand& operand) : data(operand.data<std::byte>()) {
    for (int axis = 0; axis < kMaxDims; ++axis) {
      shape[axis] = operand.shape[axis];
      strides[axis] = shape[axis] == 1 ? 0 : operand.strides[axis];
    }
  }

  template <class T = float>
  WAYRA_DEVICE T& element(const Index& index) const {
    int64_t offset = 0;
#pragma unroll
    for (int axis = 0; axis < kMaxDims; ++axis) offset += index.at[axis] * strides[axis];
    return reinterpret_cast<T*>(data)[offset];
  }
};

}  // namespace wayra::cuda
