#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/small_float.h"
#include "quant/convert.h"
#include "quant/formats.h"
#include "quant/search.h"

namespace wayra {
namespace {

template <class Format>
concept Writable = requires(BlockFields fields, uint8_t* block) { Format::pack(fields, block); };

constexpr uint16_t kHalfInfinity = 0x7c00;

bool is_finite(uint16_t half) { return (half & kHalfInfinity) != kHalfInfinity; }

template <class Format>
bool pack_tile(const EncodedTile& tile, size_t count, uint8_t* __restrict block) {
  constexpr Affine kAffine = Format::kAffine;
  static_assert(kAffine.group <= EncodedTile::kMaxGroup && EncodedTile::kGroups % (kAffine.block / kAffine.group) == 0);
  bool fits = true;
  for (size_t first = 0; first < count; first += kAffine.block, block += Format::kBytes) {
    const size_t group = first / kAffine.group;
    fits &= is_finite(tile.scales[group]) && is_finite(tile.offsets[group]);
    std::memset(block, 0, Format::kBytes);
    Format::pack({tile.scales[group], tile.offsets[group], &tile.sub_scales[group], &tile.sub_offsets[group],
                  &tile.codes[first]},
                 block);
  }
  return fits;
}

// The search takes whole tiles.
class PaddedTile {
 public:
  const float* of(std::span<const float> values, size_t size) {
    if (values.empty()) return nullptr;
    if (values.size() >= size) return values.data();
    std::fill(std::ranges::copy(values, padded_.begin()).out, padded_.end(), 0.0F);
    return padded_.data();
  }

 private:
  std::array<float, size_t{EncodedTile::kGroups} * EncodedTile::kMaxGroup> padded_;
};

template <class Format>
bool quantize_blocks(std::span<const float> values, std::span<const float> importance, uint8_t* blocks) {
  constexpr size_t kTile = size_t{EncodedTile::kGroups} * Format::kAffine.group;
  PaddedTile last_values, last_importance;
  EncodedTile tile;
  bool fits = true;
  for (size_t first = 0; first < values.size();
       first += kTile, blocks += kTile / Format::kAffine.block * Format::kBytes) {
    search_tile(Format::kAffine, Format::kSubRange, last_values.of(values.subspan(first), kTile),
                last_importance.of(importance.subspan(importance.empty() ? 0 : first), kTile), tile);
    fits &= pack_tile<Format>(tile, std::min(kTile, values.size() - first), blocks);
  }
  return fits;
}

template <uint16_t (*kRound)(float), uint16_t kInfinity>
bool round_floats(std::span<const float> values, std::byte* __restrict halves) {
  int faults = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const uint16_t half = kRound(values[i]);
    faults |= (half & kInfinity) == kInfinity;
    store_unaligned(halves + 2 * i, half);
  }
  return faults == 0;
}

}  // namespace

bool can_quantize(Type type) {
  bool writable = is_float(type);
  visit_format(type, [&]<class Format>(Format) { writable = Writable<Format>; });
  return writable;
}

bool quantize(Type type, std::span<const float> values, std::byte* blocks, std::span<const float> importance) {
  if (type == Type::F16) return round_floats<to_f16, kHalfInfinity>(values, blocks);
  if (type == Type::BF16) return round_floats<to_bf16, 0x7f80>(values, blocks);
  if (type == Type::F32) {
    std::memcpy(blocks, values.data(), values.size_bytes());
    return all_finite(values);
  }
  require(can_quantize(type), "{} can be read, but not written", type);
  bool fits = false;
  visit_format(type, [&]<class Format>(Format) {
    if constexpr (Writable<Format>)
      fits = quantize_blocks<Format>(values, importance, reinterpret_cast<uint8_t*>(blocks));
  });
  return fits;
}

}  // namespace wayra
