// Reading pages of the cache, for both attention kernels.
#if defined(WAYRA_CPU_FLASH_PAGES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WAYRA_CPU_FLASH_PAGES_INL_H
#undef WAYRA_CPU_FLASH_PAGES_INL_H
#else
#define WAYRA_CPU_FLASH_PAGES_INL_H
#endif

#include <cfloat>

#include "backends/cpu/flash.h"
#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {

// The highest score before there is any. It is finite, so that a page with nothing visible changes nothing.
constexpr float kNoScore = -FLT_MAX;

// The positions from `first` to the end of its page, or to `end` if that comes sooner. No other slot is ever read.
struct PagePart {
  int64_t first, count;
  size_t row_bytes;
  const std::byte *keys, *values;

  PagePart(const CacheHead& cache, int64_t first_position, int64_t end)
      : first(first_position),
        count(std::min(end - first, kPageTokens - first % kPageTokens)),
        row_bytes(cache.head_size * (cache.f16 ? sizeof(uint16_t) : sizeof(float))) {
    const size_t offset = cache.pages[first / kPageTokens] * cache.page_bytes + first % kPageTokens * row_bytes;
    keys = cache.keys + offset;
    values = cache.values + offset;
  }

  int64_t end() const { return first + count; }
  size_t bytes() const { return count * row_bytes; }
};

template <class Element>
HWY_INLINE void widen_rows(const Element* rows, int64_t count, int64_t size, float* wide) {
  for (int64_t row = 0; row < count; ++row, rows += size, wide += padded_head(size)) {
    int64_t i = 0;
    for (; i + kLanes <= size; i += kLanes) hn::Store(load_floats(rows + i), kF32, wide + i);
    for (; i < padded_head(size); ++i) wide[i] = i < size ? hwy::ConvertScalarTo<float>(rows[i]) : 0;
  }
}

// Copies rows of keys or values to f32 rows of the padded size.
inline void widen(const CacheHead& cache, const std::byte* rows, int64_t count, float* wide) {
  if (cache.f16) return widen_rows(reinterpret_cast<const hwy::float16_t*>(rows), count, cache.head_size, wide);
  widen_rows(reinterpret_cast<const float*>(rows), count, cache.head_size, wide);
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
