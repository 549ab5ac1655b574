#pragma once

// What the CUDA and SYCL preludes share. Each defines FUNCTION first. A kernel is included in a struct that derives
// from KernelBase, after the headers of kernels/.

#include <array>
#include <cstdint>

#include "backends/portable/kernels/dialect.h"
#include "backends/portable/launch.h"

#define SPECIALIZED(index, name) const int name = constants[index]
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define KERNEL(type)       \
  using Parameters = type; \
  FUNCTION void run(const type& p, [[maybe_unused]] Shared scratch)

namespace wayra::portable {

struct KernelBase {
  Constants constants;
};

template <class T>
struct alignas(8) Vector2 {
  T x, y;

  Vector2() = default;
  FUNCTION Vector2(T first, T second) : x(first), y(second) {}
};

template <class T>
struct alignas(16) Vector4 {
  T x, y, z, w;

  Vector4() = default;
  FUNCTION Vector4(T first, T second, T third, T fourth) : x(first), y(second), z(third), w(fourth) {}
};

using vec2 = Vector2<float>;
using uvec2 = Vector2<uint>;
using vec4 = Vector4<float>;
using uvec4 = Vector4<uint>;
using Shared = uint*;

FUNCTION vec4 operator+(vec4 a, vec4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
FUNCTION vec4 operator-(vec4 a, vec4 b) { return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w}; }
FUNCTION vec4 operator*(vec4 a, vec4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
FUNCTION vec4 operator*(vec4 a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }
FUNCTION void operator+=(vec4& a, vec4 b) { a = a + b; }

FUNCTION uint float_to_bits(float value) { return __builtin_bit_cast(uint, value); }
FUNCTION float bits_to_float(uint bits) { return __builtin_bit_cast(float, bits); }
FUNCTION bool is_null(Address a) { return a.bits == 0; }

// Memory is written as one type and read as another, so Clang needs -fno-strict-aliasing.
template <class T>
FUNCTION T read_element(const void* array, i64 i) {
  return static_cast<const T*>(array)[i];
}

template <class T>
FUNCTION void write_element(void* array, i64 i, T value) {
  static_cast<T*>(array)[i] = value;
}

FUNCTION void* pointer(Address a) { return reinterpret_cast<void*>(a.bits); }
FUNCTION uint load_u16(Address a, i64 i) { return read_element<uint16_t>(pointer(a), i); }
FUNCTION void store_u16(Address a, i64 i, uint value) { write_element(pointer(a), i, static_cast<uint16_t>(value)); }

#define WAYRA_ACCESSORS(name, type)                                                                 \
  FUNCTION type load_##name(Address a, i64 i) { return read_element<type>(pointer(a), i); }         \
  FUNCTION void store_##name(Address a, i64 i, type value) { write_element(pointer(a), i, value); } \
  FUNCTION type shared_##name(Shared s, int i) { return read_element<type>(s, i); }                 \
  FUNCTION void set_shared_##name(Shared s, int i, type value) { write_element(s, i, value); }
WAYRA_ACCESSORS(u32, uint)
WAYRA_ACCESSORS(i32, int)
WAYRA_ACCESSORS(f32, float)
WAYRA_ACCESSORS(uvec2, uvec2)
WAYRA_ACCESSORS(uvec4, uvec4)
WAYRA_ACCESSORS(vec4, vec4)
#undef WAYRA_ACCESSORS

FUNCTION uint stream_u32(Address a, i64 i) { return load_u32(a, i); }
FUNCTION uvec2 stream_uvec2(Address a, i64 i) { return load_uvec2(a, i); }
FUNCTION uvec4 stream_uvec4(Address a, i64 i) { return load_uvec4(a, i); }

}  // namespace wayra::portable
