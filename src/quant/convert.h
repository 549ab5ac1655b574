#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "quant/type.h"

namespace wayra {

// Both take whole blocks of any type but I32; the length of `values` says how many. A value that is not finite, or is
// too large for the type, gives a block that does not dequantize to finite values.
void dequantize(Type type, const std::byte* blocks, std::span<float> values);
void quantize(Type type, std::span<const float> values, std::byte* blocks);

// Fills whole blocks of any type but I32 with random codes, under scales that give weights of about that size.
void random_blocks(Type type, uint32_t seed, float deviation, std::span<std::byte> bytes);

bool all_finite(std::span<const float> values);

}  // namespace wayra
