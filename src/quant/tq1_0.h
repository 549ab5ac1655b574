#pragma once

#include "quant/affine.h"

namespace wayra::format {

// A block: 32 bytes of five codes, 16 bytes of five, 4 bytes of four, scale. A byte is a fraction of 256 whose digits
// in base 3 are its codes; the first digits of a part's bytes come first.
struct TQ1_0 : AffineDefaults {
  static constexpr Type kType = Type::TQ1_0;
  static constexpr std::string_view kName = "TQ1_0";
  static constexpr int kBytes = 54;
  static constexpr Affine kAffine{
      .bits = 2, .zero = 1, .group = 256, .block = 256, .has_offset = false, .ternary = true};

  static WAYRA_PORTABLE uint16_t scale(const uint8_t* block) { return load_unaligned<uint16_t>(block + 52); }
  static WAYRA_PORTABLE int code(const uint8_t* block, int run, int index) {
    if (run < 5) return digit(block[index], run);
    const int rest = (run - 5) * kRun + index;
    return rest < 80 ? digit(block[32 + rest % 16], rest / 16) : digit(block[48 + rest % 4], (rest - 80) / 4);
  }

 private:
  static WAYRA_PORTABLE int digit(int byte, int place) {
    constexpr uint64_t kPowersOfThree = 0x511b090301;  // a byte each
    return static_cast<uint8_t>(byte * (kPowersOfThree >> 8 * place)) * 3 >> 8;
  }
};

}  // namespace wayra::format
