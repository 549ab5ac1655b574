#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: the low bytes of 32 codes, their high nibbles, and four times 16 bits, each of four three-bit sub-scales
// under a nibble of the scale.
struct IQ1_M : AffineDefaults {
  static constexpr Type kType = Type::IQ1_M;
  static constexpr std::string_view kName = "IQ1_M";
  static constexpr int kBytes = 56;
  static constexpr Affine kAffine{.bits = 12,
                                  .zero = 0,
                                  .group = 16,
                                  .block = 256,
                                  .has_offset = false,
                                  .codebook = Codebook::Iq1,
                                  .width = 8,
                                  .shift = 3};
  static constexpr SubRange kSubRange{1, 15, 2};

  static WAYRA_PORTABLE uint16_t scale(const uint8_t* block) {
    return block[49] >> 4 | (block[51] & 0xf0) | block[53] >> 4 << 8 | block[55] >> 4 << 12;
  }
  static WAYRA_PORTABLE int sub_scale(const uint8_t* block, int group) {
    return 2 * (load_unaligned<uint16_t>(&block[48 + group / 4 * 2]) >> group % 4 * 3 & 7) + 1;
  }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    return block[4 * run + index] | field_at(block + 32, 4, 4 * run + index) << 8;
  }
};

}  // namespace wayra::format
