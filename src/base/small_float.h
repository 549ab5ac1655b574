#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace wayra {

// Both formats are held as their bits. Conversions to them round to the nearest even value, and a NaN stays one.
// They are plain arithmetic, so loops over them vectorize: _Float16 costs a library call on baseline x86-64.

namespace small_float {

inline constexpr uint32_t kInfinity = 0x7f800000;
inline constexpr uint32_t kRebias = (127 - 15) << 23;  // between the exponents of f32 and f16

// The last bit of an f32 near 0.5 is worth 2^-24, as is that of a subnormal f16.
inline constexpr float kSubnormalShift = 0.5f;

// Compilers will not turn a conditional into a select if one side holds floating-point arithmetic.
inline uint32_t select(bool condition, uint32_t if_true, uint32_t if_false) {
  return if_false ^ ((if_true ^ if_false) & -uint32_t{condition});
}

}  // namespace small_float

inline float from_f16(uint16_t bits) {
  using namespace small_float;
  const uint32_t magnitude = bits & 0x7fffu;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 2 * kRebias : kRebias);
  const float subnormal = std::bit_cast<float>(std::bit_cast<uint32_t>(kSubnormalShift) | magnitude) - kSubnormalShift;
  return std::bit_cast<float>(select(magnitude < 0x400, std::bit_cast<uint32_t>(subnormal), normal) | (bits & 0x8000u)
                                                                                                          << 16);
}

inline uint16_t to_f16(float value) {
  using namespace small_float;
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  const uint32_t rounded = (magnitude - kRebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const uint32_t normal = magnitude > kInfinity ? 0x7e00 : std::min(rounded, 0x7c00u);
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + kSubnormalShift) & 0x7ff;
  return static_cast<uint16_t>(select(magnitude < kRebias + (1 << 23), subnormal, normal) | (bits >> 16 & 0x8000));
}

inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffff) > small_float::kInfinity;
  return static_cast<uint16_t>(is_nan ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

}  // namespace wayra
