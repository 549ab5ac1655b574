#pragma once

#include "wayra/type.h"

// Relative errors of a row. The worst of many short rows comes to about twice the usual error.
namespace wayra::harness {

inline constexpr double kExact = 0;
inline constexpr double kF32Tolerance = 2e-5;      // f32 sums in another order
inline constexpr double kHalfTolerance = 8e-3;     // operands rounded to F16 or BF16
inline constexpr double kIntegerTolerance = 2e-2;  // activations rounded to 8 bits

// For one product with a weight of this type, or attention over a cache of it.
inline double tolerance_for(Type type) {
  if (type == Type::F32) return kF32Tolerance;
  return is_quantized(type) ? kIntegerTolerance : kHalfTolerance;
}

// For f32 results stored in this type: two that are a bit apart may fall on either side of a tie. A block's scale is
// F16.
inline double rounding_of(Type type) {
  if (type == Type::F32) return kF32Tolerance;
  return type == Type::BF16 ? 8e-3 : 1e-3;
}

}  // namespace wayra::harness
