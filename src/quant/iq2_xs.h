#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: scale, 32 times 7 signs above a code of 9 bits, 16 nibbles for the sub-scales.
struct IQ2_XS : AffineDefaults {
  static constexpr Type kType = Type::IQ2_XS;
  static constexpr std::string_view kName = "IQ2_XS";
  static constexpr int kBytes = 74;
  static constexpr Affine kAffine{.bits = 9,
                                  .zero = 0,
                                  .group = 16,
                                  .block = 256,
                                  .has_offset = false,
                                  .codebook = Codebook::Iq2Xs,
                                  .width = 8,
                                  .sign_bits = 7,
                                  .shift = 3};
  static constexpr SubRange kSubRange{1, 31, 2};

  static WAYRA_PORTABLE int sub_scale(const uint8_t* block, int group) {
    return 2 * field_at(block + 66, 4, group) + 1;
  }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    return load_unaligned<uint16_t>(&block[2 + 8 * run + 2 * index]) & 511;
  }
  static WAYRA_PORTABLE int signs(const uint8_t* block, int run, int octet) {
    return even_signs(block[3 + 8 * run + 2 * octet] >> 1);
  }
};

}  // namespace wayra::format
