#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: scale, 128 bits that are set for positive weights.
struct Q1_0 : AffineDefaults {
  static constexpr Type kType = Type::Q1_0;
  static constexpr std::string_view kName = "Q1_0";
  static constexpr int kBytes = 18;
  static constexpr Affine kAffine{
      .bits = 1, .zero = 0, .group = 128, .block = 128, .has_offset = false, .codebook = Codebook::Signs};

  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    return bit_at(block + 2, run * kRun + index);
  }
};

}  // namespace wayra::format
