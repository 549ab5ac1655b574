#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: 256 third bits, 256 pairs of low bits, the nibbles and the top bits of 16 sub-scales, scale.
struct Q3_K : AffineDefaults {
  static constexpr Type kType = Type::Q3_K;
  static constexpr std::string_view kName = "Q3_K";
  static constexpr int kBytes = 110;
  static constexpr Affine kAffine{.bits = 3, .zero = 4, .group = 16, .block = 256, .has_offset = false};
  static constexpr SubRange kSubRange{-32, 31};

  static WAYRA_PORTABLE uint16_t scale(const uint8_t* block) { return load_unaligned<uint16_t>(block + 108); }
  static WAYRA_PORTABLE int sub_scale(const uint8_t* block, int group) {
    return (field_at(block + 96, 4, nibble_place(group)) | field_at(block + 104, 2, top_place(group)) << 4) - 32;
  }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    return layered_pair(block + 32, run, index) | (block[index] >> run & 1) << 2;
  }

  static void pack(const BlockFields& fields, uint8_t* block) {
    for (int run = 0; run < 8; ++run) {
      for (int i = 0; i < kRun; ++i) block[i] |= fields.codes[run * kRun + i] >> 2 << run;
    }
    pack_layered_pairs(fields.codes, block + 32);
    for (int group = 0; group < 16; ++group) {
      pack_field(fields.sub_scales[group] + 32, block + 96, 4, nibble_place(group));
      pack_field((fields.sub_scales[group] + 32) >> 4, block + 104, 2, top_place(group));
    }
    store_unaligned(block + 108, fields.scale);
  }

 private:
  static WAYRA_PORTABLE int nibble_place(int group) { return group % 8 * 2 + group / 8; }
  static WAYRA_PORTABLE int top_place(int group) { return group % 4 * 4 + group / 4; }
};

}  // namespace wayra::format
