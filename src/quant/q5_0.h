#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: scale, 32 fifth bits, 32 nibbles.
struct Q5_0 : AffineDefaults {
  static constexpr Type kType = Type::Q5_0;
  static constexpr std::string_view kName = "Q5_0";
  static constexpr int kBytes = 22;
  static constexpr Affine kAffine{.bits = 5, .zero = 16, .group = 32, .block = 32, .has_offset = false};

  static WAYRA_PORTABLE int code(const uint8_t* block, int /*run*/, int index) {
    return split_nibble(block + 6, index) | bit_at(block + 2, index) << 4;
  }

  static void pack(const BlockFields& fields, uint8_t* block) {
    store_unaligned(block, fields.scale);
    pack_fifth_bits(fields.codes, block + 2);
    pack_split_nibbles(fields.codes, block + 6);
  }
};

}  // namespace wayra::format
