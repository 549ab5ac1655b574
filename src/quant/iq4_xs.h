#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: scale, the top bits and the nibbles of 8 sub-scales, 256 nibbles.
struct IQ4_XS : AffineDefaults {
  static constexpr Type kType = Type::IQ4_XS;
  static constexpr std::string_view kName = "IQ4_XS";
  static constexpr int kBytes = 136;
  static constexpr Affine kAffine{
      .bits = 4, .zero = 0, .group = 32, .block = 256, .has_offset = false, .codebook = Codebook::Iq4};
  static constexpr SubRange kSubRange{-32, 31};

  static WAYRA_PORTABLE int sub_scale(const uint8_t* block, int group) {
    return (field_at(block + 4, 4, group) | field_at(block + 2, 2, group) << 4) - 32;
  }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    return split_nibble(&block[8 + 16 * run], index);
  }

  static void pack(const BlockFields& fields, uint8_t* block) {
    store_unaligned(block, fields.scale);
    for (int run = 0; run < 8; ++run) {
      pack_field((fields.sub_scales[run] + 32) >> 4, block + 2, 2, run);
      pack_field(fields.sub_scales[run] + 32, block + 4, 4, run);
      pack_split_nibbles(fields.codes + ptrdiff_t{run} * kRun, &block[8 + 16 * run]);
    }
  }
};

}  // namespace wayra::format
