#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: scale, 64 two-bit codes.
struct Q2_0 : AffineDefaults {
  static constexpr Type kType = Type::Q2_0;
  static constexpr std::string_view kName = "Q2_0";
  static constexpr int kBytes = 18;
  static constexpr Affine kAffine{.bits = 2, .zero = 1, .group = 64, .block = 64, .has_offset = false};

  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    return field_at(block + 2, 2, run * kRun + index);
  }
};

}  // namespace wayra::format
