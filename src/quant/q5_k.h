#pragma once

#include "quant/q4_k.h"

namespace wayra::format {

// A block: the header of Q4_K, 256 fifth bits, 256 nibbles.
struct Q5_K : Q4_K {
  static constexpr Type kType = Type::Q5_K;
  static constexpr std::string_view kName = "Q5_K";
  static constexpr int kBytes = 176;
  static constexpr Affine kAffine{.bits = 5, .zero = 0, .group = 32, .block = 256, .has_offset = true};

  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    return nibble(block + 48, run, index) | (block[16 + index] >> run & 1) << 4;
  }

  static void pack(const BlockFields& fields, uint8_t* block) {
    pack_header(fields, block);
    pack_nibbles(fields.codes, block + 48);
    for (int run = 0; run < 8; ++run) {
      for (int i = 0; i < kRun; ++i) block[16 + i] |= fields.codes[run * kRun + i] >> 4 << run;
    }
  }
};

}  // namespace wayra::format
