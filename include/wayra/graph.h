#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "wayra/buffer.h"
#include "wayra/layout.h"
#include "wayra/ops.h"

namespace wayra {

class Graph;

// A view of one of a graph's values. Copying it or taking a view of it moves no data.
struct Tensor : Layout {
  Graph* graph = nullptr;
  int value = -1;
  int64_t offset = 0;  // in elements, from the start of the value
};

// Ops in the order they were added. Adding one checks its operands, and throws an Error that names it and them.
class Graph {
 public:
  // Memory that tensors view: part of a caller's buffer, or, with no buffer, a temporary that the planner places.
  struct Value {
    Buffer* buffer = nullptr;
    size_t offset = 0;
    size_t bytes = 0;
  };

  struct Node {
    Op op;
    std::vector<Tensor> inputs;
    Tensor output;
  };

  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  // A dense tensor at byte `offset` of a buffer that outlives every program made from this graph.
  Tensor external(Buffer& buffer, Type type, const Shape& shape, size_t offset = 0);

  // Has the op that makes `result`, a whole temporary, write it at byte `offset` of `buffer`. Ops that lead to no
  // output and to no write into an external tensor are never run.
  void output(const Tensor& result, Buffer& buffer, size_t offset = 0);

  // For the functions below: a new dense temporary, and an op that writes `output`.
  Tensor temporary(Type type, const Shape& shape);
  Tensor add(const Op& op, std::vector<Tensor> inputs, const Tensor& output);

  // Whether the values that two tensors view share any memory.
  bool overlap(const Tensor& a, const Tensor& b) const;

  const std::vector<Value>& values() const { return values_; }
  const std::vector<Node>& nodes() const { return nodes_; }

 private:
  std::vector<Value> values_;
  std::vector<Node> nodes_;
};

// Views. `reshape` copies first only if no strides describe the result.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor permute(const Tensor& x, const std::array<int, kMaxDims>& axes);  // axis i of the result is axes[i] of x
Tensor slice(const Tensor& x, int axis, int64_t first, int64_t count);
// Any elements of the memory that `x` views, counted from its first.
Tensor view(const Tensor& x, const Shape& shape, const std::array<int64_t, kMaxDims>& strides, int64_t offset = 0);

// Ops, described in wayra/ops.h. Those that write into an existing tensor return it, and may read it too. `binary` and
// its operators broadcast either side.
Tensor cast(const Tensor& x, Type type);  // a dense copy
Tensor copy(const Tensor& x, const Tensor& into);
Tensor fill(Graph& graph, Type type, const Shape& shape, double first, double step = 0);
Tensor repeat(const Tensor& x, const Shape& shape);
Tensor concat(const Tensor& a, const Tensor& b, int axis);
Tensor get_rows(const Tensor& table, const Tensor& ids);
Tensor set_rows(const Tensor& table, const Tensor& x, const Tensor& ids);
Tensor binary(op::Binary::Kind kind, const Tensor& a, const Tensor& b);
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);
Tensor unary(const op::Unary& parameters, const Tensor& x);
Tensor silu(const Tensor& x);
Tensor gelu(const Tensor& x);
Tensor gelu_erf(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor softplus(const Tensor& x);
Tensor scale(const Tensor& x, float factor, float bias = 0);
Tensor clamp(const Tensor& x, float lowest, float highest);
Tensor soft_cap(const Tensor& x, float cap);
Tensor rms_norm(const Tensor& x, float epsilon);
Tensor norm(const Tensor& x, float epsilon);
Tensor l2_norm(const Tensor& x, float epsilon);
Tensor sum_rows(const Tensor& x);
Tensor mean(const Tensor& x);
Tensor argmax(const Tensor& x);
Tensor cumsum(const Tensor& x);
Tensor argsort(const Tensor& x, bool falling);
Tensor top_k(const Tensor& x, int64_t k);  // the indices of the largest, falling
Tensor softmax(const Tensor& x, float factor = 1, const std::optional<Tensor>& mask = std::nullopt);
Tensor tri(const Tensor& x, const op::Tri& band);
Tensor solve_tri(const Tensor& l, const Tensor& b);
Tensor matmul(const Tensor& weight, const Tensor& x);
Tensor expert_matmul(const Tensor& experts, const Tensor& x, const Tensor& ids);
Tensor rope(const Tensor& x, const Tensor& positions, const Tensor& frequencies, const op::Rope& parameters,
            const std::optional<Tensor>& pair_axes = std::nullopt);
Tensor cache_append(const Tensor& cache, const Tensor& x, const Tensor& slots);
Tensor attention(const Tensor& q, const Tensor& keys, const Tensor& values, const Sequences<Tensor>& sequences,
                 const op::Attention& parameters, const std::optional<Tensor>& sinks = std::nullopt);
Tensor short_convolution(const Tensor& x, const Tensor& taps, const Recurrence<Tensor>& recurrence,
                         const Tensor& states);
Tensor delta_rule(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& log_decay, const Tensor& beta,
                  const Recurrence<Tensor>& recurrence, const Tensor& states, const op::DeltaRule& parameters);
Tensor mask(const Tensor& logits, const Tensor& masks, const Tensor& index);
Tensor sample(const Tensor& logits, const Tensor& settings);

}  // namespace wayra
