#include <algorithm>
#include <cmath>

#include "base/small_float.h"
#include "quant/convert.h"
#include "quant/formats.h"

namespace wayra {
namespace {

int nearest(float value, float unit, int lowest, int highest) {
  return unit == 0 ? 0 : static_cast<int>(std::clamp<float>(std::nearbyint(value / unit), lowest, highest));
}

template <class Format>
void quantize_block(const float* values, uint8_t* block) {
  constexpr Affine kAffine = Format::kAffine;
  constexpr int kGroups = kAffine.block / kAffine.group;
  constexpr int kTop = (1 << kAffine.bits) - 1 - kAffine.zero;
  constexpr int kSub = Format::kSubRange.highest;
  std::array<float, kGroups> steps, bases;
  for (int group = 0; group < kGroups; ++group) {
    const auto [low, high] = std::ranges::minmax(std::span(values + group * kAffine.group, kAffine.group));
    bases[group] = kAffine.has_offset ? std::min(low, 0.0f) : 0;
    steps[group] = (kAffine.has_offset ? high - bases[group] : std::max(high, -low)) / kTop;
  }
  std::array<int8_t, kGroups> sub_scales, sub_offsets;
  std::array<uint8_t, kAffine.block> codes;
  const BlockFields fields{to_f16(std::ranges::max(steps) / kSub), to_f16(std::ranges::min(bases) / kSub),
                           sub_scales.data(), sub_offsets.data(), codes.data()};
  const float scale = from_f16(fields.scale);
  const float offset = from_f16(fields.offset);
  for (int group = 0; group < kGroups; ++group) {
    sub_scales[group] = static_cast<int8_t>(nearest(steps[group], scale, 1, kSub));
    sub_offsets[group] = static_cast<int8_t>(nearest(bases[group], offset, 0, kSub));
    for (int i = group * kAffine.group; i < (group + 1) * kAffine.group; ++i) {
      const float shifted = values[i] - offset * sub_offsets[group];
      codes[i] = static_cast<uint8_t>(kAffine.zero + nearest(shifted, scale * sub_scales[group], -kAffine.zero, kTop));
    }
  }
  std::memset(block, 0, Format::kBytes);
  Format::pack(fields, block);
}

}  // namespace

void quantize(Type type, std::span<const float> values, std::byte* blocks) {
  if (type == Type::F32) {
    std::memcpy(blocks, values.data(), values.size_bytes());
  } else if (type == Type::F16 || type == Type::BF16) {
    for (size_t i = 0; i < values.size(); ++i) {
      store_unaligned(blocks + 2 * i, type == Type::F16 ? to_f16(values[i]) : to_bf16(values[i]));
    }
  } else {
    visit_affine(type, [&]<class Format>(Format) {
      auto* block = reinterpret_cast<uint8_t*>(blocks);
      for (size_t i = 0; i < values.size(); i += Format::kAffine.block, block += Format::kBytes) {
        quantize_block<Format>(&values[i], block);
      }
    });
  }
}

}  // namespace wayra
