#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "quant/affine.h"

namespace wayra {

// The encoding of a tile: as many groups as the search handles at a time, one to a vector lane.
struct EncodedTile {
  static constexpr int kGroups = 32;
  static constexpr int kMaxGroup = 32;

  template <class T>
  using PerGroup = std::array<T, kGroups>;

  PerGroup<uint16_t> scales, offsets;  // f16 bits of the group's block; not finite if its weights cannot be stored
  PerGroup<int8_t> sub_scales, sub_offsets;
  std::array<uint8_t, size_t{kGroups} * kMaxGroup> codes;  // in the order of the weights
};

// Chooses the fields of a whole tile for the least error it can find. `importance` weighs the square of each value's
// error, or is null.
void search_tile(const Affine& affine, const SubRange& sub_range, const float* values, const float* importance,
                 EncodedTile& encoded);

}  // namespace wayra
