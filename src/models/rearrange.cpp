#include "models/rearrange.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"
#include "quant/convert.h"

namespace wayra {
namespace {

// A copy would otherwise count twice towards the process's memory.
void release(const HostTensor& copied) {
  if (copied.mapped) drop_resident_pages(copied.bytes);
}

template <size_t kBytes>
void transpose_elements(const std::byte* from, std::byte* to, int64_t columns, int64_t rows) {
  constexpr int64_t kBand = 16;  // rows read side by side, so that each write fills a cache line
  for (int64_t first = 0; first < rows; first += kBand) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < std::min(first + kBand, rows); ++row) {
        std::memcpy(to + (column * rows + row) * kBytes, from + (row * columns + column) * kBytes, kBytes);
      }
    }
  }
}

}  // namespace

BlankTensor::BlankTensor(std::string name, Type type, const Shape& shape) {
  const size_t size = byte_size(type, shape);
  const std::shared_ptr<std::byte[]> owner(new std::byte[size]);
  bytes = owner.get();
  tensor = {std::move(name), type, shape, {bytes, size}, owner};
}

int64_t count_selected(const Selection& selection) {
  int64_t count = 0;
  for (const Stripes& stripes : selection) count += stripes.count * stripes.repeats;
  return count;
}

HostTensor select(const HostTensor& tensor, int axis, const Selection& selection) {
  const int64_t extent = tensor.shape[axis];
  const auto fits = [&](const Stripes& part) {
    return part.first + (part.repeats - 1) * part.stride + part.count <= extent;
  };
  require(std::ranges::all_of(selection, fits) && (axis > 0 || !is_quantized(tensor.type)),
          "{} is {} {}, which does not hold the parts that the model's settings call for", tensor.name, tensor.type,
          tensor.shape);
  int64_t outer = 1;
  for (int above = axis + 1; above < kMaxDims; ++above) outer *= tensor.shape[above];
  const size_t unit = tensor.bytes.size() / outer / extent;
  Shape shape = tensor.shape;
  shape[axis] = count_selected(selection);

  if (selection.size() == 1 && selection[0].repeats == 1 && (outer == 1 || shape == tensor.shape)) {
    HostTensor view = tensor;
    view.shape = shape;
    view.bytes = tensor.bytes.subspan(selection[0].first * unit, byte_size(tensor.type, shape));
    return view;
  }
  BlankTensor result(tensor.name, tensor.type, shape);
  for (int64_t index = 0; index < outer; ++index) {
    for (const Stripes& part : selection) {
      for (int64_t repeat = 0; repeat < part.repeats; ++repeat) {
        const int64_t first = index * extent + part.first + repeat * part.stride;
        result.bytes = std::copy_n(&tensor.bytes[first * unit], part.count * unit, result.bytes);
      }
    }
  }
  release(tensor);
  return result.tensor;
}

HostTensor stack(std::span<const HostTensor> tensors, int axis) {
  const HostTensor& first = tensors.front();
  for (const HostTensor& tensor : tensors) {
    require(tensor.type == first.type && tensor.shape == first.shape && tensor.shape.rank() <= axis,
            "{} is {} {}, and cannot be stacked with {}, which is {} {}", tensor.name, tensor.type, tensor.shape,
            first.name, first.type, first.shape);
  }
  Shape shape = first.shape;
  shape[axis] = std::ssize(tensors);
  BlankTensor result(first.name, first.type, shape);
  for (const HostTensor& tensor : tensors) {
    result.bytes = std::ranges::copy(tensor.bytes, result.bytes).out;
    release(tensor);
  }
  return result.tensor;
}

HostTensor transposed(const HostTensor& tensor) {
  const Shape& shape = tensor.shape;
  const BlankTensor result(tensor.name, tensor.type, {shape[1], shape[0], shape[2], shape[3]});
  const auto move = type_info(tensor.type).bytes == 2 ? transpose_elements<2> : transpose_elements<4>;
  for (size_t first = 0; first < tensor.bytes.size(); first += byte_size(tensor.type, {shape[0], shape[1]})) {
    move(&tensor.bytes[first], result.bytes + first, shape[0], shape[1]);
  }
  release(tensor);
  return result.tensor;
}

HostTensor converted(const HostTensor& tensor, Type type) {
  if (tensor.type == type) return tensor;
  const BlankTensor result(tensor.name, type, tensor.shape);
  quantize(type, to_floats(tensor), result.bytes);
  return result.tensor;
}

HostTensor make_f32_tensor(std::string name, const Shape& shape, std::vector<float> values) {
  const auto owner = std::make_shared<std::vector<float>>(std::move(values));
  return {std::move(name), Type::F32, shape, std::as_bytes(std::span(*owner)), owner};
}

std::vector<float> to_floats(const HostTensor& tensor) {
  std::vector<float> values(tensor.shape.elements());
  dequantize(tensor.type, tensor.bytes.data(), values);
  return values;
}

}  // namespace wayra
