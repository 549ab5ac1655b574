#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "wayra/type.h"

namespace wayra {

// Takes whole blocks of any type but I32; the length of `values` says how many.
void dequantize(Type type, const std::byte* blocks, std::span<float> values);

bool can_quantize(Type type);

// `importance` is empty, or weighs the square of each value's error. A value that is not finite, or is too large for
// the type, gives a block that does not dequantize to finite values; the result says whether there was none.
bool quantize(Type type, std::span<const float> values, std::byte* blocks, std::span<const float> importance = {});

// Fills whole blocks of any type but I32 with random codes, under scales that give weights of about that size.
void random_blocks(Type type, uint32_t seed, float deviation, std::span<std::byte> bytes);

bool all_finite(std::span<const float> values);

}  // namespace wayra
