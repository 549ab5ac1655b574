#pragma once

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/linear.h"

namespace wayra::cuda {

// SiLU and both forms of GELU are x * sigmoid(x * p(x^2)), so one short piece of code serves the unrolled epilogues.
WAYRA_DEVICE float activate(const Activation& activation, float x) {
  const float square = fminf(x * x, Activation::kSettledSquare);
  float exponent = activation.terms[Activation::kTerms - 1];
#pragma unroll
  for (int i = Activation::kTerms - 2; i >= 0; --i) exponent = fmaf(exponent, square, activation.terms[i]);
  return __fdividef(x, 1 + fast_exp2(x * exponent));
}

// One output of a Linear step, from its biased products. `up` counts only if the step is gated.
WAYRA_DEVICE float combine(const LinearArguments& linear, float first, float up, float residual) {
  if (!linear.activated) return first + residual;
  if (linear.activation.clamped) {
    constexpr float kLimit = 7;
    first = first > kLimit ? kLimit : first;
    up = (fabsf(up) > kLimit ? copysignf(kLimit, up) : up) + 1;
  }
  return activate(linear.activation, first) * (linear.count == 2 ? up : 1.F);
}

// Where piece `piece` of a token's slice lies. Its word t is pair `piece` of run t.
WAYRA_DEVICE std::byte* packed_piece(const PackedRows& rows, int token, int slice, int piece) {
  const int tile = token >> (__ffs(rows.tile_tokens) - 1);
  return rows.data + static_cast<int64_t>(tile * rows.slices + slice) * rows.slice_bytes() +
         swizzled(rows.tile_tokens, token & (rows.tile_tokens - 1), piece);
}

// Where the pair that begins at an even column lies.
WAYRA_DEVICE std::byte* packed_pair(const PackedRows& rows, int token, int column) {
  return packed_piece(rows, token, column >> 7, column >> 1 & 15) + (column >> 5 & 3) * 4;
}

}  // namespace wayra::cuda
