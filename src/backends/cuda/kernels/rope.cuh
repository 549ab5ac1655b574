#pragma once

#include "backends/cuda/kernels/ptx.cuh"
#include "wayra/ops.h"

namespace wayra::cuda {

// The two elements of a pair. Pairs past those that turn cover the rest of the head.
WAYRA_DEVICE int2 rope_places(const op::Rope& rope, int turning_pairs, int pair) {
  const bool halves = rope.pairing == op::Rope::Pairing::halves && pair < turning_pairs;
  return halves ? int2{pair, pair + turning_pairs} : int2{2 * pair, 2 * pair + 1};
}

// The cosine and the sine, scaled.
WAYRA_DEVICE float2 rope_turn(const op::Rope& rope, int position, float frequency) {
  // Whole turns go first, in two parts for precision: sincosf would need a stack to do that for large angles.
  constexpr float kInversePiHigh = 0.318309873F;
  constexpr float kInversePiLow = 1.28412767e-8F;
  const float angle = __fmul_rn(position, frequency);
  const float whole = 2 * rintf(angle * (kInversePiHigh / 2));
  float2 turn;
  sincospif(fmaf(angle, kInversePiLow, fmaf(angle, kInversePiHigh, -whole)), &turn.y, &turn.x);
  return {turn.x * rope.magnitude, turn.y * rope.magnitude};
}

WAYRA_DEVICE void rope_apply(float2 turn, float& x, float& y) {
  const float turned = fmaf(x, turn.x, -y * turn.y);
  y = fmaf(x, turn.y, y * turn.x);
  x = turned;
}

}  // namespace wayra::cuda
