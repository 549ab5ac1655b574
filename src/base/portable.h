#pragma once

#include <cstring>

// Marks a function that both host code and GPU kernels call.
#ifdef __CUDACC__
#define WAYRA_PORTABLE __host__ __device__ __forceinline__
#else
#define WAYRA_PORTABLE inline
#endif

namespace wayra {

template <class T>
WAYRA_PORTABLE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
WAYRA_PORTABLE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

// Reads a little-endian value from an address of any alignment.
template <class T>
WAYRA_PORTABLE T load_unaligned(const void* address) {
  T value;
  memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
WAYRA_PORTABLE void store_unaligned(void* address, T value) {
  memcpy(address, &value, sizeof value);
}

}  // namespace wayra
