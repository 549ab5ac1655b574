#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: scale, offset, 32 fifth bits, 32 nibbles.
struct Q5_1 : AffineDefaults {
  static constexpr Type kType = Type::Q5_1;
  static constexpr std::string_view kName = "Q5_1";
  static constexpr int kBytes = 24;
  static constexpr Affine kAffine{.bits = 5, .zero = 0, .group = 32, .block = 32, .has_offset = true};

  static WAYRA_PORTABLE uint16_t offset(const uint8_t* block) { return load_unaligned<uint16_t>(block + 2); }
  static WAYRA_PORTABLE int code(const uint8_t* block, int /*run*/, int index) {
    return split_nibble(block + 8, index) | bit_at(block + 4, index) << 4;
  }

  static void pack(const BlockFields& fields, uint8_t* block) {
    store_unaligned(block, fields.scale);
    store_unaligned(block + 2, fields.offset);
    pack_fifth_bits(fields.codes, block + 4);
    pack_split_nibbles(fields.codes, block + 8);
  }
};

}  // namespace wayra::format
