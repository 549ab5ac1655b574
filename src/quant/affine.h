#pragma once

#include <cstdint>

#include "base/portable.h"
#include "quant/type.h"

namespace wayra {

// The family of formats in which
//   weight = (scale * sub_scale) * (code - zero) + (offset * sub_offset).
// `scale` and `offset` are f16 values of a block. The sub-values are small integers of a group; they are 1 where a
// block is one group. Kernels are written for this description, never for a file format.
struct Affine {
  int bits;   // of a code, which is unsigned
  int zero;   // the code that stands for 0
  int group;  // weights that share a sub-scale
  int block;  // weights that share a scale
  bool has_offset;

  WAYRA_PORTABLE constexpr bool two_level() const { return block > group; }
};

// Codes are addressed in runs of this many, so that a loop over one run vectorizes.
inline constexpr int kRun = 32;

// What an encoder chose for one block.
struct BlockFields {
  uint16_t scale, offset;  // f16 bits
  const int8_t* sub_scales;
  const int8_t* sub_offsets;
  const uint8_t* codes;
};

// The values that a format's sub-scales can take. Sub-offsets run from 0 to `highest`.
struct SubRange {
  int lowest, highest;
};

// A format is a type with kType, kName, kBytes and kAffine, and with these readers of one block:
//   int code(block, run, index)     the code of weight run * kRun + index
//   uint16_t scale(block), offset(block)     f16 bits
//   int sub_scale(block, group), sub_offset(block, group)     each fits an int8_t
// It inherits the ones it has no use for. Its `pack(fields, block)` is their inverse, and is given zeroed bytes.
struct AffineDefaults {
  static constexpr SubRange kSubRange{1, 1};

  static WAYRA_PORTABLE uint16_t scale(const uint8_t* block) { return load_unaligned<uint16_t>(block); }
  static WAYRA_PORTABLE uint16_t offset(const uint8_t* /*block*/) { return 0; }
  static WAYRA_PORTABLE int sub_scale(const uint8_t* /*block*/, int /*group*/) { return 1; }
  static WAYRA_PORTABLE int sub_offset(const uint8_t* /*block*/, int /*group*/) { return 1; }
};

// 32 nibbles in 16 bytes: the low halves first, then the high halves.
WAYRA_PORTABLE int split_nibble(const uint8_t* bytes, int index) { return bytes[index % 16] >> (index / 16 * 4) & 15; }

WAYRA_PORTABLE int bit_at(const uint8_t* bytes, int index) { return bytes[index / 8] >> (index % 8) & 1; }

inline void pack_split_nibbles(const uint8_t* codes, uint8_t* bytes) {
  for (int i = 0; i < 16; ++i) bytes[i] = static_cast<uint8_t>((codes[i] & 15) | codes[i + 16] << 4);
}

inline void pack_fifth_bits(const uint8_t* codes, uint8_t* bytes) {
  uint32_t bits = 0;
  for (int i = 0; i < 32; ++i) bits |= static_cast<uint32_t>(codes[i] >> 4) << i;
  store_unaligned(bytes, bits);
}

}  // namespace wayra
