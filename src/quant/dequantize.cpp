#include <cmath>

#include "base/small_float.h"
#include "quant/convert.h"
#include "quant/formats.h"

namespace wayra {
namespace {

template <class Format>
void dequantize_block(const uint8_t* block, float* values) {
  constexpr Affine kAffine = Format::kAffine;
  const float scale = from_f16(Format::scale(block));
  const float offset = from_f16(Format::offset(block));
  for (int group = 0; group < kAffine.block / kAffine.group; ++group) {
    const float step = scale * static_cast<float>(Format::sub_scale(block, group));
    const float base = offset * static_cast<float>(Format::sub_offset(block, group));
    const int first = group * kAffine.group;
    for (int i = 0; i < kAffine.group; ++i) {
      const int code = Format::code(block, first / kRun, first % kRun + i);
      const float scaled = step * static_cast<float>(code - kAffine.zero);
      values[first + i] = kAffine.has_offset ? scaled + base : scaled;
    }
  }
}

}  // namespace

void dequantize(Type type, const std::byte* blocks, std::span<float> values) {
  if (type == Type::F32) {
    std::memcpy(values.data(), blocks, values.size_bytes());
  } else if (type == Type::F16) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = from_f16(load_unaligned<uint16_t>(blocks + 2 * i));
  } else if (type == Type::BF16) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = from_bf16(load_unaligned<uint16_t>(blocks + 2 * i));
  } else {
    visit_affine(type, [&]<class Format>(Format) {
      const auto* block = reinterpret_cast<const uint8_t*>(blocks);
      for (size_t i = 0; i < values.size(); i += Format::kAffine.block, block += Format::kBytes) {
        dequantize_block<Format>(block, &values[i]);
      }
    });
  }
}

bool all_finite(std::span<const float> values) {
  // With no early exit, the loop vectorizes.
  int faults = 0;
  for (const float value : values) faults |= !std::isfinite(value);
  return faults == 0;
}

}  // namespace wayra
