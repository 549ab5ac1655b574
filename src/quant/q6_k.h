#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: 256 nibbles, 256 pairs of high bits, 16 signed sub-scales, scale.
struct Q6_K : AffineDefaults {
  static constexpr Type kType = Type::Q6_K;
  static constexpr std::string_view kName = "Q6_K";
  static constexpr int kBytes = 210;
  static constexpr Affine kAffine{.bits = 6, .zero = 32, .group = 16, .block = 256, .has_offset = false};
  static constexpr SubRange kSubRange{-128, 127};

  static WAYRA_PORTABLE uint16_t scale(const uint8_t* block) { return load_unaligned<uint16_t>(block + 208); }
  static WAYRA_PORTABLE int sub_scale(const uint8_t* block, int group) {
    return static_cast<int8_t>(block[192 + group]);
  }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    const int half = run / 4;
    const int quarter = run % 4;
    const int low = block[half * 64 + quarter % 2 * kRun + index] >> (quarter / 2 * 4) & 15;
    return low | (block[128 + half * kRun + index] >> (quarter * 2) & 3) << 4;
  }

  static void pack(const BlockFields& fields, uint8_t* block) {
    for (int run = 0; run < 8; ++run) {
      const int half = run / 4;
      const int quarter = run % 4;
      for (int i = 0; i < kRun; ++i) {
        const int value = fields.codes[run * kRun + i];
        block[half * 64 + quarter % 2 * kRun + i] |= (value & 15) << (quarter / 2 * 4);
        block[128 + half * kRun + i] |= value >> 4 << (quarter * 2);
      }
    }
    memcpy(block + 192, fields.sub_scales, 16);
    store_unaligned(block + 208, fields.scale);
  }
};

}  // namespace wayra::format
