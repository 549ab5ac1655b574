#include <algorithm>
#include <utility>

#include "base/error.h"
#include "graph/shape_rules.h"
#include "wayra/graph.h"

namespace wayra {
namespace {

using BinaryKind = op::Binary::Kind;
using UnaryKind = op::Unary::Kind;

Tensor make(const Op& op, std::vector<Tensor> inputs, Type type, const Shape& shape) {
  Graph& graph = graph_of(inputs[0]);
  Tensor output;
  try {
    output = graph.temporary(type, shape);
  } catch (const Error& error) {
    fail("{} of {} {}: {}", op_name(op), inputs[0].type, inputs[0].shape, error.what());
  }
  return graph.add(op, std::move(inputs), output);
}

// An input of any other type is left for the op's own rule to refuse.
Tensor map_floats(const Op& op, const Tensor& x) {
  return make(op, {x}, is_float(x.type) ? x.type : Type::F32, x.shape);
}

// Inputs that the op would overwrite are copied first.
Tensor write_into(const Tensor& output, const Op& op, std::vector<Tensor> inputs) {
  Graph& graph = graph_of(output);
  for (Tensor& x : inputs) {
    if (x.graph == &graph && graph.overlap(x, output)) x = cast(x, x.type);
  }
  return graph.add(op, std::move(inputs), output);
}

std::vector<Tensor> with(std::vector<Tensor> inputs, const std::optional<Tensor>& last) {
  if (last) inputs.push_back(*last);
  return inputs;
}

Shape with_row_length(Shape shape, int64_t length) {
  shape[0] = length;
  return shape;
}

Tensor reduce(op::Reduce::Kind kind, const Tensor& x, Type type) {
  return make(op::Reduce{kind}, {x}, type, with_row_length(x.shape, 1));
}

}  // namespace

Tensor cast(const Tensor& x, Type type) { return make(op::Copy{}, {x}, type, x.shape); }
Tensor copy(const Tensor& x, const Tensor& into) { return write_into(into, op::Copy{}, {x}); }

Tensor fill(Graph& graph, Type type, const Shape& shape, double first, double step) {
  return graph.add(op::Fill{first, step}, {}, graph.temporary(type, shape));
}

Tensor repeat(const Tensor& x, const Shape& shape) { return make(op::Repeat{}, {x}, x.type, shape); }

Tensor concat(const Tensor& a, const Tensor& b, int axis) {
  bool fits = axis >= 0 && axis < kMaxDims && a.type == b.type;
  for (int other = 0; other < kMaxDims; ++other) fits &= other == axis || a.shape[other] == b.shape[other];
  require(fits, "CONCAT of {} {}, {} {} along axis {}: they must agree in type and in every other axis", a.type,
          a.shape, b.type, b.shape, axis);
  Shape shape = a.shape;
  shape[axis] += b.shape[axis];
  const Tensor both = graph_of(a).temporary(a.type, shape);
  copy(a, slice(both, axis, 0, a.shape[axis]));
  copy(b, slice(both, axis, a.shape[axis], b.shape[axis]));
  return both;
}

Tensor get_rows(const Tensor& table, const Tensor& ids) {
  const Type type = table.type == Type::I32 ? Type::I32 : Type::F32;
  return make(op::GetRows{}, {table, ids}, type, {table.shape[0], ids.shape[0], ids.shape[1], ids.shape[2]});
}

Tensor set_rows(const Tensor& table, const Tensor& x, const Tensor& ids) {
  return write_into(table, op::SetRows{}, {x, ids});
}

Tensor binary(BinaryKind kind, const Tensor& a, const Tensor& b) {
  Tensor wide = a;
  for (int axis = 0; axis < kMaxDims; ++axis) {
    if (a.shape[axis] != 1 || b.shape[axis] == 1) continue;
    wide.shape[axis] = b.shape[axis];
    wide.strides[axis] = 0;
  }
  return make(op::Binary{kind}, {wide, b}, is_float(a.type) ? a.type : Type::F32, wide.shape);
}

Tensor operator+(const Tensor& a, const Tensor& b) { return binary(BinaryKind::add, a, b); }
Tensor operator-(const Tensor& a, const Tensor& b) { return binary(BinaryKind::sub, a, b); }
Tensor operator*(const Tensor& a, const Tensor& b) { return binary(BinaryKind::mul, a, b); }
Tensor operator/(const Tensor& a, const Tensor& b) { return binary(BinaryKind::div, a, b); }

Tensor unary(const op::Unary& parameters, const Tensor& x) { return map_floats(parameters, x); }
Tensor silu(const Tensor& x) { return unary({UnaryKind::silu}, x); }
Tensor gelu(const Tensor& x) { return unary({UnaryKind::gelu}, x); }
Tensor gelu_erf(const Tensor& x) { return unary({UnaryKind::gelu_erf}, x); }
Tensor tanh(const Tensor& x) { return unary({UnaryKind::tanh}, x); }
Tensor sigmoid(const Tensor& x) { return unary({UnaryKind::sigmoid}, x); }
Tensor softplus(const Tensor& x) { return unary({UnaryKind::softplus}, x); }
Tensor scale(const Tensor& x, float factor, float bias) { return unary({UnaryKind::scale, factor, bias}, x); }
Tensor clamp(const Tensor& x, float lowest, float highest) { return unary({UnaryKind::clamp, lowest, highest}, x); }
Tensor soft_cap(const Tensor& x, float cap) { return unary({UnaryKind::soft_cap, cap}, x); }

Tensor rms_norm(const Tensor& x, float epsilon) { return map_floats(op::Norm{false, epsilon}, x); }
Tensor norm(const Tensor& x, float epsilon) { return map_floats(op::Norm{true, epsilon}, x); }
Tensor l2_norm(const Tensor& x, float epsilon) { return map_floats(op::L2Norm{epsilon}, x); }

Tensor sum_rows(const Tensor& x) { return reduce(op::Reduce::Kind::sum, x, Type::F32); }
Tensor mean(const Tensor& x) { return reduce(op::Reduce::Kind::mean, x, Type::F32); }
Tensor argmax(const Tensor& x) { return reduce(op::Reduce::Kind::argmax, x, Type::I32); }
Tensor cumsum(const Tensor& x) { return make(op::CumSum{}, {x}, Type::F32, x.shape); }
Tensor argsort(const Tensor& x, bool falling) { return make(op::Argsort{falling}, {x}, Type::I32, x.shape); }

Tensor top_k(const Tensor& x, int64_t k) {
  require(k >= 0 && k <= x.shape[0], "TOP_K of {} {}: its rows have no {} elements", x.type, x.shape, k);
  return make(op::Argsort{true}, {x}, Type::I32, with_row_length(x.shape, k));
}

Tensor softmax(const Tensor& x, float factor, const std::optional<Tensor>& mask) {
  return make(op::Softmax{factor}, with({x}, mask), Type::F32, x.shape);
}

Tensor tri(const Tensor& x, const op::Tri& band) {
  // Kernels can then compare in the width that they index in.
  const auto near = [&](int64_t diagonal) { return std::clamp(diagonal, -x.shape[1], x.shape[0]); };
  return make(op::Tri{near(band.lowest), near(band.highest)}, {x}, Type::F32, x.shape);
}

Tensor solve_tri(const Tensor& l, const Tensor& b) { return make(op::SolveTri{}, {l, b}, Type::F32, b.shape); }

Tensor matmul(const Tensor& weight, const Tensor& x) {
  const Shape shape = with_row_length(x.shape, weight.shape[1]);
  // One loaded matrix meets all rows alike, and its fastest kernels take them as one matrix.
  if (is_weight(weight) && weight.shape.rank() <= 2 && x.shape.rank() > 2 && x.shape[0] == weight.shape[0]) {
    return reshape(matmul(weight, reshape(x, {x.shape[0], x.shape.rows()})), shape);
  }
  return make(op::MatMul{}, {weight, x}, Type::F32, shape);
}

Tensor expert_matmul(const Tensor& experts, const Tensor& x, const Tensor& ids) {
  return make(op::ExpertMatMul{}, {experts, x, ids}, Type::F32, {experts.shape[1], ids.shape[0], ids.shape[1]});
}

Tensor rope(const Tensor& x, const Tensor& positions, const Tensor& frequencies, const op::Rope& parameters,
            const std::optional<Tensor>& pair_axes) {
  return make(parameters, with({x, positions, frequencies}, pair_axes), Type::F32, x.shape);
}

Tensor cache_append(const Tensor& cache, const Tensor& x, const Tensor& slots) {
  return write_into(cache, op::CacheAppend{}, {x, slots});
}

Tensor attention(const Tensor& q, const Tensor& keys, const Tensor& values, const Sequences<Tensor>& sequences,
                 const op::Attention& parameters, const std::optional<Tensor>& sinks) {
  const auto& [positions, row_starts, page_starts, pages] = sequences;
  return make(parameters, with({q, keys, values, positions, row_starts, page_starts, pages}, sinks), Type::F32,
              with_row_length(q.shape, values.shape[0]));
}

Tensor short_convolution(const Tensor& x, const Tensor& taps, const Recurrence<Tensor>& recurrence,
                         const Tensor& states) {
  const auto& [row_starts, loads, saves] = recurrence;
  return make(op::ShortConvolution{}, {x, taps, row_starts, loads, saves, states}, Type::F32, x.shape);
}

Tensor delta_rule(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& log_decay, const Tensor& beta,
                  const Recurrence<Tensor>& recurrence, const Tensor& states, const op::DeltaRule& parameters) {
  const auto& [row_starts, loads, saves] = recurrence;
  return make(parameters, {q, k, v, log_decay, beta, row_starts, loads, saves, states}, Type::F32, v.shape);
}

Tensor mask(const Tensor& logits, const Tensor& masks, const Tensor& index) {
  return make(op::Mask{}, {logits, masks, index}, Type::F32, logits.shape);
}

Tensor sample(const Tensor& logits, const Tensor& settings) {
  return make(op::Sample{}, {logits, settings}, Type::I32, logits.shape[1]);
}

}  // namespace wayra
