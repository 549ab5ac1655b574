#include "wayra/graph.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "base/error.h"
#include "graph/shape_rules.h"

namespace wayra {
namespace {

void check_fits(const Buffer& buffer, Type type, const Shape& shape, size_t offset) {
  require(offset <= buffer.bytes() && byte_size(type, shape) <= buffer.bytes() - offset,
          "{} {} at byte {} does not fit a buffer of {} bytes", type, shape, offset, buffer.bytes());
  const size_t alignment = type_info(is_quantized(type) ? Type::F16 : type).bytes;  // a block begins with its scale
  require(offset % alignment == 0, "{} {} at byte {} is not aligned", type, shape, offset);
}

void check_viewable(std::string_view name, const Tensor& x) {
  require(!is_weight(x), "{} of {} {}: a loaded weight can only be used whole", name, x.type, x.shape);
}

Tensor checked_view(std::string_view name, const Tensor& x, const Tensor& result) {
  const int block = type_info(x.type).block;
  bool whole = result.offset % block == 0 && result.shape[0] % block == 0 && (block == 1 || result.strides[0] == 1);
  for (int axis = 1; axis < kMaxDims; ++axis) whole &= result.shape[axis] == 1 || result.strides[axis] % block == 0;
  require(whole, "{} of {} {}: rows must stay dense and on whole blocks of {}; cast it to F32 first", name, x.type,
          x.shape, block);
  return result;
}

// Strides that walk the elements of `x` in the same order under `shape`, if there are any.
std::optional<std::array<int64_t, kMaxDims>> reshaped_strides(const Layout& x, const Shape& shape) {
  std::array<int64_t, kMaxDims> strides{};
  int source = 0;
  int64_t stride = 1;
  int64_t left = 1;  // the extent of the evenly spaced run of source axes that new axes have yet to take
  for (int axis = 0; axis < kMaxDims; ++axis) {
    for (; left % shape[axis] != 0; ++source) {
      if (source == kMaxDims) return std::nullopt;
      if (x.shape[source] == 1) continue;
      if (left == 1) stride = x.strides[source];
      if (x.strides[source] != stride * left) return std::nullopt;
      left *= x.shape[source];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

// What is left to do of an op with an empty input. An op of any other kind then has an empty output, or none to write.
std::optional<op::Fill> result_of_nothing(const Op& op) {
  if (const auto* reduce = std::get_if<op::Reduce>(&op)) {
    return op::Fill{reduce->kind == op::Reduce::Kind::mean ? NAN : 0, 0};
  }
  const bool zeros = std::holds_alternative<op::MatMul>(op) || std::holds_alternative<op::ExpertMatMul>(op) ||
                     std::holds_alternative<op::GetRows>(op);
  return zeros ? std::optional(op::Fill{0, 0}) : std::nullopt;
}

}  // namespace

Tensor Graph::external(Buffer& buffer, Type type, const Shape& shape, size_t offset) {
  if (buffer.is_weight()) {
    check_extents(shape);
    require(offset == 0 && type != Type::I32 && shape.rank() <= 3 && shape[0] % type_info(type).block == 0,
            "{} {} at byte {} cannot be a loaded weight", type, shape, offset);
  } else {
    check_storable(type, shape);
    check_fits(buffer, type, shape, offset);
  }
  values_.push_back({&buffer, offset, buffer.is_weight() ? buffer.bytes() : byte_size(type, shape)});
  return {Layout::dense(type, shape), this, static_cast<int>(values_.size()) - 1};
}

void Graph::output(const Tensor& result, Buffer& buffer, size_t offset) {
  require(result.graph == this, "the output {} {} belongs to another graph", result.type, result.shape);
  Value& value = values_[result.value];
  require(value.buffer == nullptr && result.is_dense() && byte_size(result.type, result.shape) == value.bytes,
          "the output {} {} is not a whole temporary; cast it to make one", result.type, result.shape);
  require(!buffer.is_weight(), "the output {} {} cannot be written to a loaded weight", result.type, result.shape);
  check_fits(buffer, result.type, result.shape, offset);
  value.buffer = &buffer;
  value.offset = offset;
}

Tensor Graph::temporary(Type type, const Shape& shape) {
  check_storable(type, shape);
  values_.push_back({.bytes = byte_size(type, shape)});
  return {Layout::dense(type, shape), this, static_cast<int>(values_.size()) - 1};
}

Tensor Graph::add(const Op& op, std::vector<Tensor> inputs, const Tensor& output) {
  Node node{op, std::move(inputs), output};
  check_operands(*this, node);
  if (output.shape.elements() == 0) return output;
  if (!has_empty_input(node)) {
    nodes_.push_back(std::move(node));
  } else if (const auto constant = result_of_nothing(op)) {
    nodes_.push_back({*constant, {}, output});
  }
  return output;
}

bool Graph::overlap(const Tensor& a, const Tensor& b) const {
  if (a.value == b.value) return true;
  const Value& one = values_[a.value];
  const Value& other = values_[b.value];
  return one.buffer != nullptr && one.buffer == other.buffer && one.offset < other.offset + other.bytes &&
         other.offset < one.offset + one.bytes;
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  check_viewable("reshape", x);
  check_extents(shape);
  require(shape.elements() == x.shape.elements(), "reshape of {} {} to {}: the number of elements differs", x.type,
          x.shape, shape);
  const auto strides = shape.elements() == 0 ? Layout::dense(x.type, shape).strides : reshaped_strides(x, shape);
  if (!strides) return reshape(cast(x, x.type), shape);
  return checked_view("reshape", x, {{x.type, shape, *strides}, x.graph, x.value, x.offset});
}

Tensor permute(const Tensor& x, const std::array<int, kMaxDims>& axes) {
  check_viewable("permute", x);
  require(std::ranges::is_permutation(axes, std::array{0, 1, 2, 3}),
          "permute of {} {}: ({}, {}, {}, {}) must name each axis once", x.type, x.shape, axes[0], axes[1], axes[2],
          axes[3]);
  Tensor result = x;
  for (int axis = 0; axis < kMaxDims; ++axis) {
    result.shape[axis] = x.shape[axes[axis]];
    result.strides[axis] = x.strides[axes[axis]];
  }
  return checked_view("permute", x, result);
}

Tensor slice(const Tensor& x, int axis, int64_t first, int64_t count) {
  check_viewable("slice", x);
  require(axis >= 0 && axis < kMaxDims && first >= 0 && count >= 0 && count <= x.shape[axis] - first,
          "slice of {} {}: axis {} has no {} elements from {} on", x.type, x.shape, axis, count, first);
  Tensor result = x;
  result.shape[axis] = count;
  result.offset += first * x.strides[axis];
  return checked_view("slice", x, result);
}

Tensor view(const Tensor& x, const Shape& shape, const std::array<int64_t, kMaxDims>& strides, int64_t offset) {
  check_viewable("view", x);
  check_extents(shape);
  bool inside = offset >= 0 && offset <= kMaxElements;
  for (int axis = 0; axis < kMaxDims; ++axis) {
    inside &= strides[axis] >= 0 && strides[axis] <= kMaxElements / std::max<int64_t>(shape[axis], 1);
  }
  const Layout layout{x.type, shape, strides};
  inside = inside && byte_size(x.type, x.offset + offset + layout.reach()) <= x.graph->values()[x.value].bytes;
  require(inside, "view of {} {} as {} with strides ({}, {}, {}, {}) from element {}: it leaves the tensor's memory",
          x.type, x.shape, shape, strides[0], strides[1], strides[2], strides[3], offset);
  return checked_view("view", x, {layout, x.graph, x.value, x.offset + offset});
}

}  // namespace wayra
