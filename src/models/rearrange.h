#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "quant/host_tensor.h"

// Host tensors made from others. Each keeps the name of its first source.
namespace wayra {

// `count` adjacent indices from `first` on, and as many again after each `stride`.
struct Stripes {
  int64_t first = 0, count = 0;
  int64_t repeats = 1, stride = 0;
};
using Selection = std::vector<Stripes>;

int64_t count_selected(const Selection& selection);

// The selected indices of an axis, in that order. Copies nothing if they are one stretch of memory. The rows of a
// quantized tensor stay whole.
HostTensor select(const HostTensor& tensor, int axis, const Selection& selection);

// Tensors of one type and shape, one after another along a new outermost `axis`.
HostTensor stack(std::span<const HostTensor> tensors, int axis);

// Each matrix of a float tensor.
HostTensor transposed(const HostTensor& tensor);

// To a float type.
HostTensor converted(const HostTensor& tensor, Type type);

// A tensor that owns its bytes, and those bytes for the caller to fill.
struct BlankTensor {
  HostTensor tensor;
  std::byte* bytes;

  BlankTensor(std::string name, Type type, const Shape& shape);
};

// An F32 tensor that owns its values.
HostTensor make_f32_tensor(std::string name, const Shape& shape, std::vector<float> values);

std::vector<float> to_floats(const HostTensor& tensor);

}  // namespace wayra
