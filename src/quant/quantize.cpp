#include <algorithm>
#include <cmath>

#include "base/small_float.h"
#include "quant/convert.h"
#include "quant/linear_formats.h"
#include "quant/search.h"

namespace wayra {
namespace {

template <class Format>
void quantize_blocks(std::span<const float> values, uint8_t* block) {
  constexpr Affine kAffine = Format::kAffine;
  static_assert(kAffine.group <= EncodedTile::kMaxGroup && EncodedTile::kGroups % (kAffine.block / kAffine.group) == 0);
  while (!values.empty()) {
    const size_t count = std::min(values.size(), size_t{EncodedTile::kGroups} * kAffine.group);
    const EncodedTile tile = search_tile(kAffine, Format::kSubRange, values.first(count));
    for (size_t first = 0; first < count; first += kAffine.block, block += Format::kBytes) {
      const size_t group = first / kAffine.group;
      const bool is_finite = all_finite(values.subspan(first, kAffine.block));
      std::memset(block, 0, Format::kBytes);
      Format::pack({is_finite ? tile.scales[group] : to_f16(NAN), tile.offsets[group], &tile.sub_scales[group],
                    &tile.sub_offsets[group], &tile.codes[first]},
                   block);
    }
    values = values.subspan(count);
  }
}

}  // namespace

void quantize(Type type, std::span<const float> values, std::byte* blocks) {
  if (type == Type::F32) {
    std::memcpy(blocks, values.data(), values.size_bytes());
  } else if (type == Type::F16) {
    for (size_t i = 0; i < values.size(); ++i) store_unaligned(blocks + 2 * i, to_f16(values[i]));
  } else if (type == Type::BF16) {
    for (size_t i = 0; i < values.size(); ++i) store_unaligned(blocks + 2 * i, to_bf16(values[i]));
  } else {
    visit_affine(type,
                 [&]<class Format>(Format) { quantize_blocks<Format>(values, reinterpret_cast<uint8_t*>(blocks)); });
  }
}

}  // namespace wayra
