#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: scale, 32 signed bytes.
struct Q8_0 : AffineDefaults {
  static constexpr Type kType = Type::Q8_0;
  static constexpr std::string_view kName = "Q8_0";
  static constexpr int kBytes = 34;
  static constexpr Affine kAffine{.bits = 8, .zero = 128, .group = 32, .block = 32, .has_offset = false};

  static WAYRA_PORTABLE int code(const uint8_t* block, int /*run*/, int index) { return block[2 + index] ^ 0x80; }

  static void pack(const BlockFields& fields, uint8_t* block) {
    store_unaligned(block, fields.scale);
    for (int i = 0; i < kRun; ++i) block[2 + i] = fields.codes[i] ^ 0x80;
  }
};

}  // namespace wayra::format
