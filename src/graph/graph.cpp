#include "graph/graph.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "graph/shape_rules.h"

namespace wayra {
namespace {

// Far above any memory, and far enough below 2^63 that sizes in bytes and their sums cannot overflow.
constexpr int64_t kMaxElements = int64_t{1} << 48;

void check_extents(const Shape& shape) {
  int64_t elements = 1;
  for (const int64_t extent : shape.extents) {
    require(extent > 0 && !__builtin_mul_overflow(elements, extent, &elements) && elements <= kMaxElements,
            "a tensor of shape {} is empty or has more than 2^48 elements", shape);
  }
}

void check_fits(const Buffer& buffer, Type type, const Shape& shape, size_t offset) {
  require(offset <= buffer.bytes() && byte_size(type, shape) <= buffer.bytes() - offset,
          "{} {} at byte {} does not fit a buffer of {} bytes", type, shape, offset, buffer.bytes());
  require(offset % type_info(type).bytes == 0, "{} {} at byte {} is not aligned", type, shape, offset);
}

Graph& graph_of(const Tensor& x) {
  require(x.graph != nullptr, "a tensor was used before it was given a value");
  return *x.graph;
}

void check_viewable(std::string_view view, const Tensor& x) {
  const Buffer* buffer = graph_of(x).values()[x.value].buffer;
  require(buffer == nullptr || !buffer->is_weight(), "{} of {} {}: a loaded weight can only be used whole", view,
          x.type, x.shape);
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

Tensor make(const Op& op, std::vector<Tensor> inputs, Type type, const Shape& shape) {
  Graph& graph = graph_of(inputs[0]);
  return graph.add(op, std::move(inputs), graph.temporary(type, shape));
}

}  // namespace

Tensor Graph::external(Buffer& buffer, Type type, const Shape& shape, size_t offset) {
  check_extents(shape);
  if (buffer.is_weight()) {
    require(offset == 0 && type != Type::I32 && shape.rank() <= 2 && shape[0] % type_info(type).block == 0,
            "{} {} at byte {} cannot be a loaded weight", type, shape, offset);
  } else {
    require(!is_quantized(type), "{} {} must be loaded as a weight", type, shape);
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
  check_extents(shape);
  require(!is_quantized(type), "a temporary cannot be {}", type);
  values_.push_back({.bytes = byte_size(type, shape)});
  return {Layout::dense(type, shape), this, static_cast<int>(values_.size()) - 1};
}

Tensor Graph::add(const Op& op, std::vector<Tensor> inputs, const Tensor& output) {
  Node node{op, std::move(inputs), output};
  check_operands(*this, node);
  return nodes_.emplace_back(std::move(node)).output;
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  check_viewable("reshape", x);
  check_extents(shape);
  require(shape.elements() == x.shape.elements(), "reshape of {} {} to {}: the number of elements differs", x.type,
          x.shape, shape);
  const auto strides = reshaped_strides(x, shape);
  if (!strides) return reshape(cast(x, x.type), shape);
  return {{x.type, shape, *strides}, x.graph, x.value, x.offset};
}

Tensor permute(const Tensor& x, const std::array<int, kMaxDims>& axes) {
  check_viewable("permute", x);
  require(std::ranges::is_permutation(axes, std::array{0, 1, 2, 3}),
          "permute of {} {}: ({}, {}, {}, {}) must name each axis once", x.type, x.shape, axes[0], axes[1], axes[2],
          axes[3]);
  Tensor view = x;
  for (int axis = 0; axis < kMaxDims; ++axis) {
    view.shape[axis] = x.shape[axes[axis]];
    view.strides[axis] = x.strides[axes[axis]];
  }
  return view;
}

Tensor slice(const Tensor& x, int axis, int64_t first, int64_t count) {
  check_viewable("slice", x);
  require(axis >= 0 && axis < kMaxDims && first >= 0 && count > 0 && count <= x.shape[axis] - first,
          "slice of {} {}: axis {} has no {} elements from {} on", x.type, x.shape, axis, count, first);
  Tensor view = x;
  view.shape[axis] = count;
  view.offset += first * x.strides[axis];
  return view;
}

Tensor cast(const Tensor& x, Type type) { return make(op::Copy{}, {x}, type, x.shape); }

Tensor get_rows(const Tensor& table, const Tensor& ids) {
  const Type type = table.type == Type::I32 ? Type::I32 : Type::F32;
  return make(op::GetRows{}, {table, ids}, type, {table.shape[0], ids.shape[0]});
}

Tensor operator+(const Tensor& a, const Tensor& b) {
  return make(op::Binary{op::Binary::Kind::add}, {a, b}, Type::F32, a.shape);
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  return make(op::Binary{op::Binary::Kind::mul}, {a, b}, Type::F32, a.shape);
}

Tensor silu(const Tensor& x) { return make(op::Unary{op::Unary::Kind::silu}, {x}, Type::F32, x.shape); }
Tensor gelu(const Tensor& x) { return make(op::Unary{op::Unary::Kind::gelu}, {x}, Type::F32, x.shape); }
Tensor gelu_erf(const Tensor& x) { return make(op::Unary{op::Unary::Kind::gelu_erf}, {x}, Type::F32, x.shape); }
Tensor tanh(const Tensor& x) { return make(op::Unary{op::Unary::Kind::tanh}, {x}, Type::F32, x.shape); }
Tensor rms_norm(const Tensor& x, float epsilon) { return make(op::Norm{false, epsilon}, {x}, Type::F32, x.shape); }
Tensor norm(const Tensor& x, float epsilon) { return make(op::Norm{true, epsilon}, {x}, Type::F32, x.shape); }

Tensor matmul(const Tensor& weight, const Tensor& x) {
  return make(op::MatMul{}, {weight, x}, Type::F32, {weight.shape[1], x.shape[1]});
}

Tensor rope(const Tensor& x, const Tensor& positions, const Tensor& frequencies, const op::Rope& parameters) {
  return make(parameters, {x, positions, frequencies}, Type::F32, x.shape);
}

Tensor cache_append(const Tensor& cache, const Tensor& x, const Tensor& slots) {
  return graph_of(cache).add(op::CacheAppend{}, {x, slots}, cache);
}

Tensor attention(const Tensor& q, const Tensor& keys, const Tensor& values, const Sequences<Tensor>& sequences,
                 const op::Attention& parameters) {
  return make(parameters,
              {q, keys, values, sequences.positions, sequences.row_starts, sequences.page_starts, sequences.pages},
              Type::F32, q.shape);
}

Tensor mask(const Tensor& logits, const Tensor& masks, const Tensor& index) {
  return make(op::Mask{}, {logits, masks, index}, Type::F32, logits.shape);
}

Tensor sample(const Tensor& logits, const Tensor& settings) {
  return make(op::Sample{}, {logits, settings}, Type::I32, logits.shape[1]);
}

}  // namespace wayra
