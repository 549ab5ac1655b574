#pragma once

#include <cstdint>

#include "quant/affine.h"

namespace wayra {

// All that a format's readers give for one block. What the format lacks is left unset, but for the scale and the
// sub-scales.
struct BlockParts {
  static constexpr int kMaxBlock = 256;
  static constexpr int kMaxGroups = 16;

  uint16_t scale, offset;  // f16 bits
  int16_t sub_scales[kMaxGroups], sub_offsets[kMaxGroups];
  uint8_t codes[kMaxBlock];         // linear and table formats
  uint16_t entries[kMaxBlock / 4];  // the codes of grid formats
  uint8_t signs[kMaxBlock / 8];
};

// A format as run-time data, for code that need not be compiled for each one.
struct BlockFormat {
  Type type;
  int bytes;
  Affine affine;
  SubRange sub_range;
  void (*unpack)(const uint8_t* block, BlockParts& parts);
};

// Of any type that is_quantized.
const BlockFormat& block_format(Type type);

// The weights of a block: affine.block of them.
void expand_block(const Affine& affine, const BlockParts& parts, float* weights);

}  // namespace wayra
