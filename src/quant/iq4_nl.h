#pragma once

#include "quant/q4_0.h"

namespace wayra::format {

// A block is that of Q4_0.
struct IQ4_NL : Q4_0 {
  static constexpr Type kType = Type::IQ4_NL;
  static constexpr std::string_view kName = "IQ4_NL";
  static constexpr int kBytes = 18;
  static constexpr Affine kAffine{
      .bits = 4, .zero = 0, .group = 32, .block = 32, .has_offset = false, .codebook = Codebook::Iq4};
};

}  // namespace wayra::format
