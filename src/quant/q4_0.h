#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: scale, 32 nibbles.
struct Q4_0 : AffineDefaults {
  static constexpr Type kType = Type::Q4_0;
  static constexpr std::string_view kName = "Q4_0";
  static constexpr int kBytes = 18;
  static constexpr Affine kAffine{.bits = 4, .zero = 8, .group = 32, .block = 32, .has_offset = false};

  static WAYRA_PORTABLE int code(const uint8_t* block, int /*run*/, int index) {
    return split_nibble(block + 2, index);
  }

  static void pack(const BlockFields& fields, uint8_t* block) {
    store_unaligned(block, fields.scale);
    pack_split_nibbles(fields.codes, block + 2);
  }
};

}  // namespace wayra::format
