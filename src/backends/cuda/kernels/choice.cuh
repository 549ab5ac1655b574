#pragma once

// A router's choice of experts for one token, made by a warp.

#include "backends/cuda/kernels/relay.cuh"
#include "backends/cuda/routing.h"

namespace wayra::cuda {

struct Chosen {
  int id;
  float weight;  // but for the router's factor on this expert
};

// Lane i gets the i-th expert. A lane holds kHeld logits, which may be `relayed`.
template <int kHeld, class OnArrival>
WAYRA_DEVICE Chosen choose_among(const Router& router, const float* logits, bool relayed, OnArrival on_arrival) {
  const int lane = lane_index();
  const int experts = router.experts;
  float held[kHeld];
  bool missing = false;
  do {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) held[i] = i * kWarp + lane < experts ? look(logits + i * kWarp + lane) : 0;
    missing = false;
    for (const float logit : held) missing |= is_missing(logit);
  } while (relayed && __any_sync(kAllLanes, missing));
  on_arrival();

  // In the order of op::Argsort, above the 0 that stands for no logit.
  uint32_t keys[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i)
    keys[i] = i * kWarp + lane >= experts ? 0 : isnan(held[i]) ? 1 : ordered_bits(held[i]);
  int id = 0;
  float logit = -INFINITY;
#pragma unroll 1
  for (int rank = 0; rank < router.used; ++rank) {
    uint32_t best = 0;
    int index = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (keys[i] > best) best = keys[i], index = i * kWarp + lane;
    }
    const uint32_t chosen_key = warp_max(best);
    const int chosen = ~warp_max(best == chosen_key ? ~index : 0);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (i * kWarp + lane == chosen) keys[i] = 0;
    }
    if (lane == rank) id = chosen, logit = from_ordered_bits(chosen_key);
  }
  const float highest = __shfl_sync(kAllLanes, logit, 0);
  const float mass = highest == -INFINITY ? 0 : __expf(logit - highest);
  float masses = mass;
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (router.among_all && keys[i] != 0 && highest != -INFINITY)
      masses += __expf(from_ordered_bits(keys[i]) - highest);
  }
  const float total = lanes_sum(masses);
  return {id, total == 0 ? 0 : __fdividef(mass, total) * router.factor};
}

// With a `shift`, the logits come through a relay.
template <class OnArrival>
WAYRA_DEVICE Chosen choose(const Router& router, int token, int64_t shift, OnArrival on_arrival) {
  const float* logits = router.logits + shift + static_cast<int64_t>(token) * router.experts;
  if (router.experts <= 4 * kWarp) return choose_among<4>(router, logits, shift != 0, on_arrival);
  if (router.experts <= 8 * kWarp) return choose_among<8>(router, logits, shift != 0, on_arrival);
  return choose_among<Router::kMaxExperts / kWarp>(router, logits, shift != 0, on_arrival);
}

}  // namespace wayra::cuda
