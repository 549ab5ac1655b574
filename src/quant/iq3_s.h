#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: scale, the low bytes of 64 codes, their ninth bits, 256 signs, 8 nibbles for the sub-scales.
struct IQ3_S : AffineDefaults {
  static constexpr Type kType = Type::IQ3_S;
  static constexpr std::string_view kName = "IQ3_S";
  static constexpr int kBytes = 110;
  static constexpr Affine kAffine{.bits = 9,
                                  .zero = 0,
                                  .group = 32,
                                  .block = 256,
                                  .has_offset = false,
                                  .codebook = Codebook::Iq3S,
                                  .width = 4,
                                  .sign_bits = 8};
  static constexpr SubRange kSubRange{1, 31, 2};

  static WAYRA_PORTABLE int sub_scale(const uint8_t* block, int group) {
    return 2 * field_at(block + 106, 4, group) + 1;
  }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    return block[2 + 8 * run + index] | bit_at(block + 66, 8 * run + index) << 8;
  }
  static WAYRA_PORTABLE int signs(const uint8_t* block, int run, int octet) { return block[74 + 4 * run + octet]; }
};

}  // namespace wayra::format
