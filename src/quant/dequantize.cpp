#include <cmath>

#include "base/small_float.h"
#include "quant/block_format.h"
#include "quant/convert.h"

namespace wayra {

void dequantize(Type type, const std::byte* blocks, std::span<float> values) {
  if (type == Type::F32) {
    std::memcpy(values.data(), blocks, values.size_bytes());
  } else if (type == Type::F16) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = from_f16(load_unaligned<uint16_t>(blocks + 2 * i));
  } else if (type == Type::BF16) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = from_bf16(load_unaligned<uint16_t>(blocks + 2 * i));
  } else {
    const BlockFormat& format = block_format(type);
    BlockParts parts;
    for (size_t i = 0; i < values.size(); i += format.affine.block, blocks += format.bytes) {
      format.unpack(reinterpret_cast<const uint8_t*>(blocks), parts);
      expand_block(format.affine, parts, &values[i]);
    }
  }
}

bool all_finite(std::span<const float> values) {
  // With no early exit, the loop vectorizes.
  int faults = 0;
  for (const float value : values) faults |= !std::isfinite(value);
  return faults == 0;
}

}  // namespace wayra
