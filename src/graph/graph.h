#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "graph/buffer.h"
#include "graph/layout.h"
#include "graph/ops.h"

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

// Ops, described in graph/ops.h.
Tensor cast(const Tensor& x, Type type);  // a dense copy
Tensor get_rows(const Tensor& table, const Tensor& ids);
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor silu(const Tensor& x);
Tensor gelu(const Tensor& x);
Tensor gelu_erf(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor rms_norm(const Tensor& x, float epsilon);
Tensor norm(const Tensor& x, float epsilon);
Tensor matmul(const Tensor& weight, const Tensor& x);
Tensor rope(const Tensor& x, const Tensor& positions, const Tensor& frequencies, const op::Rope& parameters);
Tensor cache_append(const Tensor& cache, const Tensor& x, const Tensor& slots);  // returns the cache
Tensor attention(const Tensor& q, const Tensor& keys, const Tensor& values, const Sequences<Tensor>& sequences,
                 const op::Attention& parameters);
Tensor mask(const Tensor& logits, const Tensor& masks, const Tensor& index);
Tensor sample(const Tensor& logits, const Tensor& settings);

}  // namespace wayra
