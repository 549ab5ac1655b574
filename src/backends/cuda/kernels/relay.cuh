#pragma once

// Reads and writes of a Relay (overlap.h). They go to the L2 cache, where other multiprocessors see them at once.

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/overlap.h"

namespace wayra::cuda {

WAYRA_DEVICE void send(float* place, Floats<1> v) {
  asm volatile("st.relaxed.gpu.global.f32 [%0], %1;" ::"l"(place), "f"(v.at[0]) : "memory");
}

WAYRA_DEVICE void send(float* place, Floats<2> v) {
  asm volatile("st.relaxed.gpu.global.v2.f32 [%0], {%1, %2};" ::"l"(place), "f"(v.at[0]), "f"(v.at[1]) : "memory");
}

WAYRA_DEVICE void send(float* place, Floats<4> v) {
  asm volatile("st.relaxed.gpu.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(place), "f"(v.at[0]), "f"(v.at[1]),
               "f"(v.at[2]), "f"(v.at[3])
               : "memory");
}

// Writes a kernel's only output.
template <int kWidth>
WAYRA_DEVICE void deliver(float* place, Floats<kWidth> values, const Relay& relay) {
  if (relay.sends) send(place + relay.output_shifts[0], values);
  values.store(place);
}

WAYRA_DEVICE float look(const float* place) {
  float value;
  asm volatile("ld.relaxed.gpu.global.f32 %0, [%1];" : "=f"(value) : "l"(place) : "memory");
  return value;
}

WAYRA_DEVICE void look_if(bool wanted, float4& v, const float* place) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.relaxed.gpu.global.v4.f32 {%0, %1, %2, %3}, [%4];}"
               : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)
               : "l"(place), "r"(int{wanted})
               : "memory");
}

WAYRA_DEVICE bool is_missing(float value) { return __float_as_uint(value) == Relay::kNotYetSent; }

// Only single floats are sure to arrive whole.
WAYRA_DEVICE bool is_missing(float4 v) { return is_missing(v.x) | is_missing(v.y) | is_missing(v.z) | is_missing(v.w); }

}  // namespace wayra::cuda
