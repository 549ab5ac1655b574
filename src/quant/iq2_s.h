#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: scale, the low bytes of 32 codes, 256 signs, the top bits of the codes, 16 nibbles for the sub-scales.
struct IQ2_S : AffineDefaults {
  static constexpr Type kType = Type::IQ2_S;
  static constexpr std::string_view kName = "IQ2_S";
  static constexpr int kBytes = 82;
  static constexpr Affine kAffine{.bits = 10,
                                  .zero = 0,
                                  .group = 16,
                                  .block = 256,
                                  .has_offset = false,
                                  .codebook = Codebook::Iq2S,
                                  .width = 8,
                                  .sign_bits = 8,
                                  .shift = 3};
  static constexpr SubRange kSubRange{1, 31, 2};

  static WAYRA_PORTABLE int sub_scale(const uint8_t* block, int group) {
    return 2 * field_at(block + 74, 4, group) + 1;
  }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    return block[2 + 4 * run + index] | field_at(block + 66, 2, 4 * run + index) << 8;
  }
  static WAYRA_PORTABLE int signs(const uint8_t* block, int run, int octet) { return block[34 + 4 * run + octet]; }
};

}  // namespace wayra::format
