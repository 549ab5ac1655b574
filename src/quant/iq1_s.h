#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: scale, the low bytes of 32 codes, and for each run 16 bits: three more of each code, three of the sub-scale,
// and the top bit of all four codes.
struct IQ1_S : AffineDefaults {
  static constexpr Type kType = Type::IQ1_S;
  static constexpr std::string_view kName = "IQ1_S";
  static constexpr int kBytes = 50;
  static constexpr Affine kAffine{.bits = 12,
                                  .zero = 0,
                                  .group = 32,
                                  .block = 256,
                                  .has_offset = false,
                                  .codebook = Codebook::Iq1,
                                  .width = 8,
                                  .shift = 3,
                                  .shared_bits = 1};
  static constexpr SubRange kSubRange{1, 15, 2};

  static WAYRA_PORTABLE int sub_scale(const uint8_t* block, int group) {
    return 2 * (block[35 + 2 * group] >> 4 & 7) + 1;
  }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    const int high = load_unaligned<uint16_t>(&block[34 + 2 * run]);
    return block[2 + 4 * run + index] | (high >> 3 * index & 7) << 8 | high >> 15 << 11;
  }
};

}  // namespace wayra::format
