#include <cmath>

#include "backends/cpu/flash.h"
#include "backends/cpu/prefetch.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/flash_span.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/flash_pages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {
namespace {

constexpr int kKeysAtOnce = 4;
constexpr int kVectorsAtOnce = 4;
constexpr int kHeadsAtOnce = 2;

// Adds a vector's 128-bit blocks.
template <class Vector>
HWY_INLINE auto fold_blocks(Vector v) {
  if constexpr (sizeof(v) == 16) {
    return v;
  } else {
    const hn::Half<hn::DFromV<Vector>> half;
    return fold_blocks(hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

// Stores the sum of each vector's lanes.
HWY_INLINE void store_sums(const Floats (&v)[kKeysAtOnce], float* sums) {
  const auto merge = [](Floats a, Floats b)
                         HWY_ATTR { return hn::Add(hn::InterleaveLower(kF32, a, b), hn::InterleaveUpper(kF32, a, b)); };
  hn::Store(fold_blocks(merge(merge(v[0], v[2]), merge(v[1], v[3]))), hn::Full128<float>(), sums);
}

// Turns one head's scores into weights, and brings its partial result to the new highest score.
void weigh(float* scores, int64_t count, int64_t size, Partial partial) {
  std::fill(scores + count, scores + round_up<int64_t>(count, kLanes), -INFINITY);
  Floats top = hn::Set(kF32, partial.highest());
  for (int64_t key = 0; key < count; key += kLanes) top = hn::Max(top, hn::Load(kF32, scores + key));
  top = hn::MaxOfLanes(kF32, top);
  Floats sum = hn::Zero(kF32);
  for (int64_t key = 0; key < count; key += kLanes) {
    const Floats weight = exp_of_negative(hn::Sub(hn::Load(kF32, scores + key), top));
    hn::Store(weight, kF32, scores + key);
    sum = hn::Add(sum, weight);
  }
  const Floats fade = exp_of_negative(hn::Sub(hn::Set(kF32, partial.highest()), top));
  partial.highest() = hn::GetLane(top);
  partial.total() = partial.total() * hn::GetLane(fade) + hn::ReduceSum(kF32, sum);
  float* mixed = partial.mixed();
  for (int64_t i = 0; i < size; i += kLanes) hn::Store(hn::Mul(hn::Load(kF32, mixed + i), fade), kF32, mixed + i);
}

// The rows of a page part, each a whole number of vectors.
template <class Element>
struct Page {
  const Element *keys, *values;
  int64_t count, size;

  template <int kHeads>
  HWY_INLINE void score(const float* queries, float (&scores)[kHeads][kPageTokens], Prefetcher& ahead) const {
    for (int64_t first = 0; first < count; first += kKeysAtOnce) {
      ahead.step();
      const Element* rows[kKeysAtOnce];
      Floats sums[kHeads][kKeysAtOnce];
      WAYRA_UNROLL for (int key = 0; key < kKeysAtOnce; ++key) {
        rows[key] = keys + std::min(first + key, count - 1) * size;
        for (int head = 0; head < kHeads; ++head) sums[head][key] = hn::Zero(kF32);
      }
      for (int64_t i = 0; i < size; i += kLanes) {
        WAYRA_UNROLL for (int key = 0; key < kKeysAtOnce; ++key) {
          const Floats part = load_floats(rows[key] + i);
          for (int head = 0; head < kHeads; ++head) {
            sums[head][key] = hn::MulAdd(part, hn::Load(kF32, queries + head * size + i), sums[head][key]);
          }
        }
      }
      WAYRA_UNROLL for (int head = 0; head < kHeads; ++head) store_sums(sums[head], scores[head] + first);
    }
  }

  template <int kVectors, int kHeads>
  HWY_INLINE void mix(int64_t first, const float (&weights)[kHeads][kPageTokens], const Partial (&partials)[kHeads],
                      Prefetcher& ahead) const {
    Floats sums[kHeads][kVectors];
    WAYRA_UNROLL for (int i = 0; i < kVectors; ++i) {
      for (int head = 0; head < kHeads; ++head)
        sums[head][i] = hn::Load(kF32, partials[head].mixed() + first + i * kLanes);
    }
    for (int64_t key = 0; key < count; ++key) {
      if (key % kKeysAtOnce == 0) ahead.step();
      WAYRA_UNROLL for (int i = 0; i < kVectors; ++i) {
        const Floats part = load_floats(values + key * size + first + i * kLanes);
        for (int head = 0; head < kHeads; ++head) {
          sums[head][i] = hn::MulAdd(part, hn::Set(kF32, weights[head][key]), sums[head][i]);
        }
      }
    }
    WAYRA_UNROLL for (int i = 0; i < kVectors; ++i) {
      for (int head = 0; head < kHeads; ++head)
        hn::Store(sums[head][i], kF32, partials[head].mixed() + first + i * kLanes);
    }
  }

  template <int kHeads>
  HWY_INLINE void attend_heads(const float* queries, float* memory, Prefetcher& keys_ahead,
                               Prefetcher& values_ahead) const {
    HWY_ALIGN float scores[kHeads][kPageTokens];
    Partial partials[kHeads];
    score(queries, scores, keys_ahead);
    for (int head = 0; head < kHeads; ++head) {
      partials[head] = {memory + head * Partial::floats(size)};
      weigh(scores[head], count, size, partials[head]);
    }
    int64_t i = 0;
    for (; i + kVectorsAtOnce * kLanes <= size; i += kVectorsAtOnce * kLanes) {
      mix<kVectorsAtOnce>(i, scores, partials, values_ahead);
    }
    for (; i < size; i += kLanes) mix<1>(i, scores, partials, values_ahead);
  }

  // All heads use the page while it is in the first-level cache, and fetch the next meanwhile.
  void attend(const Queries& queries, float* partials, const PagePart& next) const {
    const int64_t steps = ceil_div<int64_t>(queries.heads, kHeadsAtOnce) * ceil_div<int64_t>(count, kKeysAtOnce);
    Prefetcher keys_ahead(next.keys, next.bytes(), steps);
    Prefetcher values_ahead(next.values, next.bytes(), steps * ceil_div<int64_t>(size, kVectorsAtOnce * kLanes));
    for (int64_t head = 0; head < queries.heads; head += kHeadsAtOnce) {
      const float* query = queries.values + head * size;
      float* memory = partials + head * Partial::floats(size);
      if (head + kHeadsAtOnce <= queries.heads) {
        attend_heads<kHeadsAtOnce>(query, memory, keys_ahead, values_ahead);
      } else {
        attend_heads<1>(query, memory, keys_ahead, values_ahead);
      }
    }
  }
};

template <class Element>
void attend_page(const void* keys, const void* values, int64_t count, int64_t size, const Queries& queries,
                 float* partials, const PagePart& next) {
  const Page<Element> page{static_cast<const Element*>(keys), static_cast<const Element*>(values), count, size};
  page.attend(queries, partials, next);
}

}  // namespace

void attend_span(const CacheHead& cache, const Queries& queries, int64_t first, int64_t end, float* partials,
                 float* scratch) {
  const int64_t size = padded_head(cache.head_size);
  std::fill_n(partials, queries.heads * Partial::floats(size), 0.0F);
  for (int64_t head = 0; head < queries.heads; ++head) {
    Partial{partials + head * Partial::floats(size)}.highest() = kNoScore;
  }
  while (first < end) {
    const PagePart page(cache, first, end);
    first = page.end();
    const PagePart next = first < end ? PagePart(cache, first, end) : page;
    if (size != cache.head_size) {
      float* values = scratch + size * kPageTokens;
      widen(cache, page.keys, page.count, scratch);
      widen(cache, page.values, page.count, values);
      attend_page<float>(scratch, values, page.count, size, queries, partials, next);
    } else if (cache.f16) {
      attend_page<hwy::float16_t>(page.keys, page.values, page.count, size, queries, partials, next);
    } else {
      attend_page<float>(page.keys, page.values, page.count, size, queries, partials, next);
    }
  }
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wayra::cpu {

HWY_EXPORT(attend_span);

void attend_span(const CacheHead& cache, const Queries& queries, int64_t first, int64_t end, float* partials,
                 float* scratch) {
  HWY_DYNAMIC_DISPATCH(attend_span)(cache, queries, first, end, partials, scratch);
}

}  // namespace wayra::cpu
#endif
