#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "quant/affine.h"

namespace wayra {

// The encoding of a tile: as many groups as the search handles side by side, one to a vector lane.
struct EncodedTile {
  static constexpr int kGroups = 32;
  static constexpr int kMaxGroup = 32;

  template <class T>
  using PerGroup = std::array<T, kGroups>;

  PerGroup<uint16_t> scales, offsets;  // f16 bits of the group's block
  PerGroup<int8_t> sub_scales, sub_offsets;
  std::array<uint8_t, size_t{kGroups} * kMaxGroup> codes;  // in the order of the weights
};

// Chooses the fields of whole blocks, at most a tile of them, for the least error it can find.
EncodedTile search_tile(const Affine& affine, const SubRange& sub_range, std::span<const float> values);

}  // namespace wayra
