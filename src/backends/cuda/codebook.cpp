#include <algorithm>

#include "backends/cuda/lane_string.h"

namespace wayra::cuda {

std::vector<std::byte> tiled_codebook(Type type) {
  if (is_common(type)) return {};
  const LaneString string = lane_string(type);
  const std::span<const int8_t> values = codebook_values(string.affine.codebook);
  if (string.coding != Coding::nibble_grid) {
    std::vector<std::byte> bytes(round_up<size_t>(values.size(), 16));
    std::ranges::copy(std::as_bytes(values), bytes.begin());
    return bytes;
  }
  std::vector<std::byte> bytes(values.size() / 2);
  for (size_t i = 0; i < values.size(); ++i) {
    const int place = nibble_place(static_cast<int>(i % 8));
    bytes[i / 8 * 4 + place / 8] |= static_cast<std::byte>((values[i] + string.twice_zero()) / 2 << place % 8);
  }
  return bytes;
}

}  // namespace wayra::cuda
