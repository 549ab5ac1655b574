// Reading pages of the cache, for both attention kernels.
#if defined(WAYRA_CPU_FLASH_PAGES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WAYRA_CPU_FLASH_PAGES_INL_H
#undef WAYRA_CPU_FLASH_PAGES_INL_H
#else
#define WAYRA_CPU_FLASH_PAGES_INL_H
#endif

#include <cfloat>

#include "backends/cpu/flash.h"
#include "backends/cpu/rows-inl.h"
#include "quant/q4_0.h"
#include "quant/q8_0.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {

// The highest score before there is any. It is finite, so that a page with nothing visible changes nothing.
constexpr float kNoScore = -FLT_MAX;

// The rows from position `first` to the end of its page, or to `end` if that comes sooner. No other slot is ever read.
struct PagePart {
  int64_t count = 0;
  const std::byte* data = nullptr;
  int64_t bytes = 0;  // with any gaps between the rows

  PagePart() = default;
  PagePart(const CacheRows& rows, const int32_t* pages, int64_t first, int64_t end)
      : count(std::min(end - first, kPageTokens - first % kPageTokens)),
        data(rows.row(pages[first / kPageTokens], first % kPageTokens)),
        bytes(count * rows.row_stride) {}
};

HWY_INLINE Floats soft_cap(Floats score, float cap) {
  return hn::Mul(tanh(hn::Mul(score, hn::Set(kF32, 1 / cap))), hn::Set(kF32, cap));
}

template <class Element>
void widen_floats(const std::byte* bytes, int64_t size, float* wide) {
  const auto* row = reinterpret_cast<const Element*>(bytes);
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) hn::Store(load_floats(row + i), kF32, wide + i);
  for (; i < padded_head(size); ++i) wide[i] = i < size ? hwy::ConvertScalarTo<float>(row[i]) : 0;
}

template <class Format>
void widen_blocks(const std::byte* block, int64_t size, float* wide) {
  constexpr int kBlock = Format::kAffine.block;
  const hn::Rebind<int8_t, decltype(kI32)> narrow;
  const hn::Rebind<hwy::float16_t, decltype(kF32)> halves;
  for (const float* end = wide + size; wide < end; wide += kBlock, block += Format::kBytes) {
    const auto bits = hn::Set(hn::RebindToUnsigned<decltype(halves)>(), load_unaligned<uint16_t>(block));
    const Floats scale = promote_floats(hn::BitCast(halves, bits));
    const auto put = [&](Ints codes, int i)
                         HWY_ATTR { hn::Store(hn::Mul(hn::ConvertTo(kF32, codes), scale), kF32, wide + i); };
    WAYRA_UNROLL for (int i = 0; i < Format::kBytes - 2; i += kLanes) {
      const Ints codes = hn::PromoteTo(kI32, hn::LoadU(narrow, reinterpret_cast<const int8_t*>(block) + 2 + i));
      if constexpr (Format::kAffine.bits == 8) {
        put(codes, i);
      } else {
        // Flipping a nibble's top bit takes away the zero.
        const Ints flipped = hn::Xor(codes, hn::Set(kI32, 0x88));
        put(hn::ShiftRight<28>(hn::ShiftLeft<28>(flipped)), i);
        put(hn::ShiftRight<28>(hn::ShiftLeft<24>(flipped)), kBlock / 2 + i);
      }
    }
  }
}

// Copies rows of keys or values to f32 rows of the padded size.
inline void widen(const CacheRows& rows, const PagePart& part, float* wide) {
  const auto each = [&](const auto& widen_row) HWY_ATTR {
    for (int64_t row = 0; row < part.count; ++row) {
      widen_row(part.data + row * rows.row_stride, rows.size, wide + row * padded_head(rows.size));
    }
  };
  if (rows.type == Type::F16) return each(widen_floats<hwy::float16_t>);
  if (rows.type == Type::BF16) return each(widen_floats<hwy::bfloat16_t>);
  if (rows.type == Type::Q8_0) return each(widen_blocks<format::Q8_0>);
  if (rows.type == Type::Q4_0) return each(widen_blocks<format::Q4_0>);
  each(widen_floats<float>);
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
