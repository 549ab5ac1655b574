#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: an exponent, 32 nibbles.
struct MXFP4 : AffineDefaults {
  static constexpr Type kType = Type::MXFP4;
  static constexpr std::string_view kName = "MXFP4";
  static constexpr int kBytes = 17;
  static constexpr Affine kAffine{.bits = 4,
                                  .zero = 0,
                                  .group = 32,
                                  .block = 32,
                                  .has_offset = false,
                                  .codebook = Codebook::E2M1,
                                  .scaling = Scaling::E8M0};
  static constexpr SubRange kSubRange{0, 255};

  static WAYRA_PORTABLE uint16_t scale(const uint8_t* /*block*/) { return kHalfOne; }
  static WAYRA_PORTABLE int sub_scale(const uint8_t* block, int /*group*/) { return block[0]; }
  static WAYRA_PORTABLE int code(const uint8_t* block, int /*run*/, int index) {
    return split_nibble(block + 1, index);
  }
};

}  // namespace wayra::format
