#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: 16 bytes of a sub-scale under a sub-offset, 256 two-bit codes, scale, negated offset.
struct Q2_K : AffineDefaults {
  static constexpr Type kType = Type::Q2_K;
  static constexpr std::string_view kName = "Q2_K";
  static constexpr int kBytes = 84;
  static constexpr Affine kAffine{.bits = 2, .zero = 0, .group = 16, .block = 256, .has_offset = true};
  static constexpr SubRange kSubRange{0, 15};

  static WAYRA_PORTABLE uint16_t scale(const uint8_t* block) { return load_unaligned<uint16_t>(block + 80); }
  static WAYRA_PORTABLE uint16_t offset(const uint8_t* block) { return load_unaligned<uint16_t>(block + 82) ^ 0x8000; }
  static WAYRA_PORTABLE int sub_scale(const uint8_t* block, int group) { return block[group] & 15; }
  static WAYRA_PORTABLE int sub_offset(const uint8_t* block, int group) { return block[group] >> 4; }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    return layered_pair(block + 16, run, index);
  }

  static void pack(const BlockFields& fields, uint8_t* block) {
    for (int group = 0; group < 16; ++group) block[group] = fields.sub_scales[group] | fields.sub_offsets[group] << 4;
    pack_layered_pairs(fields.codes, block + 16);
    store_unaligned(block + 80, fields.scale);
    store_unaligned<uint16_t>(block + 82, fields.offset ^ 0x8000);
  }
};

}  // namespace wayra::format
