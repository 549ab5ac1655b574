#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: scale, 64 codes, and for each run a word of four times 7 signs under a sub-scale.
struct IQ3_XXS : AffineDefaults {
  static constexpr Type kType = Type::IQ3_XXS;
  static constexpr std::string_view kName = "IQ3_XXS";
  static constexpr int kBytes = 98;
  static constexpr Affine kAffine{.bits = 8,
                                  .zero = 0,
                                  .group = 32,
                                  .block = 256,
                                  .has_offset = false,
                                  .codebook = Codebook::Iq3Xxs,
                                  .width = 4,
                                  .sign_bits = 7,
                                  .shift = 2};
  static constexpr SubRange kSubRange{1, 31, 2};

  static WAYRA_PORTABLE int sub_scale(const uint8_t* block, int group) { return 2 * (block[69 + 4 * group] >> 4) + 1; }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) { return block[2 + 8 * run + index]; }
  static WAYRA_PORTABLE int signs(const uint8_t* block, int run, int octet) {
    return even_signs(load_unaligned<uint32_t>(&block[66 + 4 * run]) >> 7 * octet);
  }
};

}  // namespace wayra::format
