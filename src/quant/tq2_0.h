#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: 256 two-bit codes, scale.
struct TQ2_0 : AffineDefaults {
  static constexpr Type kType = Type::TQ2_0;
  static constexpr std::string_view kName = "TQ2_0";
  static constexpr int kBytes = 66;
  static constexpr Affine kAffine{.bits = 2, .zero = 1, .group = 256, .block = 256, .has_offset = false};

  static WAYRA_PORTABLE uint16_t scale(const uint8_t* block) { return load_unaligned<uint16_t>(block + 64); }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) { return layered_pair(block, run, index); }
};

}  // namespace wayra::format
