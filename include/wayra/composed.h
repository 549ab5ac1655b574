#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "wayra/graph.h"

// Functions made of the ops in wayra/ops.h.
namespace wayra {

Tensor transpose(const Tensor& x);  // a view, with axes 0 and 1 swapped

// With this many zeros before and after it on each axis.
Tensor pad(const Tensor& x, const std::array<int64_t, kMaxDims>& before, const std::array<int64_t, kMaxDims>& after);

// A dense copy of `a`, with `b` added to the view of it that has these strides and this offset.
Tensor acc(const Tensor& a, const Tensor& b, const std::array<int64_t, kMaxDims>& strides, int64_t offset = 0);

Tensor sum(const Tensor& x);  // of all elements

// x is [width, height, channels, batch]. Each group of adjacent channels gets mean 0 and variance 1.
Tensor group_norm(const Tensor& x, int64_t groups, float epsilon);

inline Tensor relu(const Tensor& x) { return unary({op::Unary::Kind::relu}, x); }
inline Tensor leaky_relu(const Tensor& x, float slope) { return unary({op::Unary::Kind::leaky_relu, slope}, x); }
inline Tensor operator-(const Tensor& x) { return unary({op::Unary::Kind::neg}, x); }

// activation(gate) * up: SwiGLU with silu, GeGLU with gelu, ReGLU with relu. The second form takes the first half of
// each row as the gate, and the second as `up`.
Tensor glu(op::Unary::Kind activation, const Tensor& gate, const Tensor& up);
Tensor glu(op::Unary::Kind activation, const Tensor& x);

// For `rope`: factor * base^(-2i / dimensions) for each pair i.
std::vector<float> rope_frequencies(int dimensions, double base = 10000, double factor = 1);

// For `rope` with positions on several axes: axis a turns sections[a] pairs, which are adjacent or dealt out in turn.
std::vector<int32_t> rope_axes(std::span<const int> sections, bool interleaved = false);

struct AttentionOptions {
  std::optional<float> scale;  // 1 / sqrt(head size) unless given
  bool causal = true;          // the queries stand for the last keys, and each sees none after its own
  int window = 0;              // unless 0, it sees only this many
  float soft_cap = 0;
  std::optional<Tensor> sinks;  // F32 [heads]
};

// op::Attention without pages. q is [head size, queries, heads, batch] of floats, k [head size, keys, key heads, batch]
// and v [value size, keys, key heads, batch], each of a cache type. Gives F32 [value size, queries, heads, batch].
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options = {});

}  // namespace wayra
