#include <cmath>

#include "base/simd_targets.h"
#include "base/small_float.h"
#include "quant/block_format.h"
#include "quant/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/dequantize.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace wayra::HWY_NAMESPACE {

void widen_halves(const std::byte* halves, std::span<float> values) {
  size_t i = 0;
  // Without an instruction for it, Highway makes large numbers of NaN and infinity.
#if HWY_TARGET != HWY_SSE2 && HWY_TARGET < HWY_EMU128
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<float> floats;
  const hn::Rebind<hwy::float16_t, decltype(floats)> narrow;
  const hn::Repartition<uint8_t, decltype(narrow)> unaligned;
  for (; i + hn::Lanes(floats) <= values.size(); i += hn::Lanes(floats)) {
    const auto bytes = hn::LoadU(unaligned, reinterpret_cast<const uint8_t*>(halves) + 2 * i);
    hn::StoreU(hn::PromoteTo(floats, hn::BitCast(narrow, bytes)), floats, &values[i]);
  }
#endif
  for (; i < values.size(); ++i) values[i] = from_f16(load_unaligned<uint16_t>(halves + 2 * i));
}

}  // namespace wayra::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wayra {

HWY_EXPORT(widen_halves);

void dequantize(Type type, const std::byte* blocks, std::span<float> values) {
  if (type == Type::F32) {
    std::memcpy(values.data(), blocks, values.size_bytes());
  } else if (type == Type::F16) {
    HWY_DYNAMIC_DISPATCH(widen_halves)(blocks, values);
  } else if (type == Type::BF16) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = from_bf16(load_unaligned<uint16_t>(blocks + 2 * i));
  } else {
    const BlockFormat& format = block_format(type);
    BlockParts parts;
    for (size_t i = 0; i < values.size(); i += format.affine.block, blocks += format.bytes) {
      format.unpack(reinterpret_cast<const uint8_t*>(blocks), parts);
      expand_block(format.affine, parts, &values[i]);
    }
  }
}

bool all_finite(std::span<const float> values) {
  // With no early exit, the loop vectorizes.
  int faults = 0;
  for (const float value : values) faults |= !std::isfinite(value);
  return faults == 0;
}

}  // namespace wayra
#endif
