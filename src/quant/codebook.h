#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace wayra {

enum class Codebook : uint8_t {
  None,
  Signs,  // -1 and 1
  Iq4,    // 16 values, denser near 0
  E2M1,   // twice the 16 four-bit floats
  Iq1,    // 2048 vectors of -7, 1 and 9, then the same vectors less 2
  Iq2Xxs,
  Iq2Xs,
  Iq2S,    // these three: vectors of 8, 25 and 43
  Iq3Xxs,  // vectors of eight values from 4 to 62
  Iq3S,    // vectors of the odd values to 15
};

inline constexpr std::array<int8_t, 16> kIq4Values{-127, -104, -83, -65, -49, -35, -22, -10,
                                                   1,    13,   25,  38,  53,  69,  89,  113};
inline constexpr std::array<int8_t, 16> kE2M1Values{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// All entries, one after the other, at an address that is a multiple of 16.
std::span<const int8_t> codebook_values(Codebook codebook);

}  // namespace wayra
