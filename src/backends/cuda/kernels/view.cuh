#pragma once

#include <cuda_bf16.h>

#include "backends/cuda/kernels/ptx.cuh"
#include "device/program.h"

namespace wayra::cuda {

struct Index {
  int64_t at[kMaxDims] = {};
};

// An operand of any strides, as a kernel's argument.
struct View {
  std::byte* data;
  Type type;
  int64_t shape[kMaxDims];
  int64_t strides[kMaxDims];

  // An axis of extent 1 is broadcast.
  View(const Operand& operand) : data(operand.data<std::byte>()), type(operand.type) {
    for (int axis = 0; axis < kMaxDims; ++axis) {
      shape[axis] = operand.shape[axis];
      strides[axis] = shape[axis] == 1 ? 0 : operand.strides[axis];
    }
  }

  // The index of an element, counting with the innermost axis fastest.
  WAYRA_DEVICE Index unravel(int64_t element) const {
    Index index;
#pragma unroll
    for (int axis = 0; axis < kMaxDims; ++axis) {
      index.at[axis] = element % shape[axis];
      element /= shape[axis];
    }
    return index;
  }

  template <class T = float>
  WAYRA_DEVICE T& element(const Index& index) const {
    int64_t offset = 0;
#pragma unroll
    for (int axis = 0; axis < kMaxDims; ++axis) offset += index.at[axis] * strides[axis];
    return reinterpret_cast<T*>(data)[offset];
  }

  WAYRA_DEVICE int32_t integer(int64_t index) const { return element<int32_t>({index}); }

  // An I32 element passes through these two unchanged, as a float's bits.
  WAYRA_DEVICE float load(const Index& index) const {
    if (type == Type::F16) return element<half>(index);
    if (type == Type::BF16) return element<nv_bfloat16>(index);
    return element(index);
  }

  WAYRA_DEVICE void store(const Index& index, float value) const {
    if (type == Type::F16) {
      element<half>(index) = value;
    } else if (type == Type::BF16) {
      element<nv_bfloat16>(index) = value;
    } else {
      element(index) = value;
    }
  }
};

}  // namespace wayra::cuda
