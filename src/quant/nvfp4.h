#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: 4 small floats, and for each 16 nibbles in 8 bytes, the low halves first.
struct NVFP4 : AffineDefaults {
  static constexpr Type kType = Type::NVFP4;
  static constexpr std::string_view kName = "NVFP4";
  static constexpr int kBytes = 36;
  static constexpr Affine kAffine{.bits = 4,
                                  .zero = 0,
                                  .group = 16,
                                  .block = 64,
                                  .has_offset = false,
                                  .codebook = Codebook::E2M1,
                                  .scaling = Scaling::E4M3};
  static constexpr SubRange kSubRange{0, 127};

  static WAYRA_PORTABLE uint16_t scale(const uint8_t* /*block*/) { return kHalfOne; }
  // The sign bit is ignored, and the pattern for NaN counts as 0.
  static WAYRA_PORTABLE int sub_scale(const uint8_t* block, int group) {
    return block[group] == 127 ? 0 : block[group] & 127;
  }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    return block[4 + 16 * run + index / 16 * 8 + index % 8] >> (index / 8 % 2 * 4) & 15;
  }
};

}  // namespace wayra::format
