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

// Heads go in tiles of 4, 2 or 1, which share each vector of a key or a value. A tile's scores are [position][head].
constexpr int kTileHeads = 4;
constexpr int64_t kHeadScores = kSpanPositions + kHeadAlignment;

constexpr int64_t kKeysInStep = 16;  // of the prefetcher, while mixing values

// Calls body(first head, std::integral_constant of the tile's heads).
template <class Body>
HWY_INLINE void for_each_tile(int64_t heads, const Body& body) {
  int64_t head = 0;
  for (; head + kTileHeads <= heads; head += kTileHeads) body(head, std::integral_constant<int, kTileHeads>());
  if (heads & 2) body(head, std::integral_constant<int, 2>());
  if (heads & 1) body(heads - 1, std::integral_constant<int, 1>());
}

// Vectors of the cache in one step of a tile, which gives enough sums to hide their latency.
constexpr int vectors_at_once(int heads) { return heads == kTileHeads ? 2 : 4; }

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

// Stores the sum of the lanes of each of four vectors.
HWY_INLINE void store_sums(const Floats* v, float* sums) {
  const auto merge = [](Floats a, Floats b)
                         HWY_ATTR { return hn::Add(hn::InterleaveLower(kF32, a, b), hn::InterleaveUpper(kF32, a, b)); };
  hn::StoreU(fold_blocks(merge(merge(v[0], v[2]), merge(v[1], v[3]))), hn::Full128<float>(), sums);
}

// The rows of a page part, each a whole number of vectors.
template <class Element>
struct Page {
  const Element* rows;
  int64_t count, size, stride;
  Prefetcher ahead;

  template <int kHeads>
  HWY_NOINLINE void score(const float* queries, float* scores) {
    constexpr int kKeys = vectors_at_once(kHeads);
    Page page = *this;  // a copy stays in registers
    for (int64_t first = 0; first < page.count; first += kKeys) {
      page.ahead.step();
      const Element* keys[kKeys];
      WAYRA_UNROLL for (int key = 0; key < kKeys; ++key) {
        keys[key] = page.rows + std::min(first + key, page.count - 1) * page.stride;
      }
      Floats sums[kKeys * kHeads];
      WAYRA_UNROLL for (Floats& sum : sums) sum = hn::Zero(kF32);
      for (int64_t i = 0; i < page.size; i += kLanes) {
        Floats parts[kKeys];
        WAYRA_UNROLL for (int key = 0; key < kKeys; ++key) parts[key] = load_floats(keys[key] + i);
        WAYRA_UNROLL for (int head = 0; head < kHeads; ++head) {
          const Floats query = pinned(hn::Load(kF32, queries + head * page.size + i));
          WAYRA_UNROLL for (int key = 0; key < kKeys; ++key) {
            sums[key * kHeads + head] = hn::MulAdd(parts[key], query, sums[key * kHeads + head]);
          }
        }
      }
      WAYRA_UNROLL for (int i = 0; i < kKeys * kHeads; i += 4) store_sums(sums + i, scores + first * kHeads + i);
    }
    ahead = page.ahead;
  }

  template <int kHeads, int kVectors>
  HWY_INLINE void mix_columns(int64_t first, const float* weights, float* partials) {
    const auto place = [&](int head, int64_t i) {
      return Partial{partials + head * Partial::floats(size)}.mixed() + first + i * kLanes;
    };
    Floats sums[kHeads][kVectors];
    WAYRA_UNROLL for (int head = 0; head < kHeads; ++head) {
      WAYRA_UNROLL for (int i = 0; i < kVectors; ++i) sums[head][i] = hn::Load(kF32, place(head, i));
    }
    const Element* row = rows + first;
    for (int64_t key = 0; key < count; key += kKeysInStep) {
      ahead.step();
      for (const float* end = weights + std::min(kKeysInStep, count - key) * kHeads; weights < end;
           weights += kHeads, row += stride) {
        Floats parts[kVectors];
        WAYRA_UNROLL for (int i = 0; i < kVectors; ++i) parts[i] = load_floats(row + i * kLanes);
        WAYRA_UNROLL for (int head = 0; head < kHeads; ++head) {
          const Floats weight = hn::Set(kF32, weights[head]);
          WAYRA_UNROLL for (int i = 0; i < kVectors; ++i) sums[head][i] = hn::MulAdd(parts[i], weight, sums[head][i]);
        }
      }
    }
    WAYRA_UNROLL for (int head = 0; head < kHeads; ++head) {
      WAYRA_UNROLL for (int i = 0; i < kVectors; ++i) hn::Store(sums[head][i], kF32, place(head, i));
    }
  }

  template <int kHeads>
  HWY_NOINLINE void mix(const float* weights, float* partials) {
    constexpr int kVectors = vectors_at_once(kHeads);
    constexpr int64_t kColumns = int64_t{kVectors} * kLanes;
    Page page = *this;
    int64_t i = 0;
    for (; i + kColumns <= page.size; i += kColumns) page.template mix_columns<kHeads, kVectors>(i, weights, partials);
    for (; i < page.size; i += kLanes) page.template mix_columns<kHeads, 1>(i, weights, partials);
    ahead = page.ahead;
  }
};

// Turns a tile's scores into weights, and starts its partial results. Lane l belongs to head l % heads.
void weigh(float* scores, int64_t positions, int heads, float cap, float* partials, int64_t partial_floats) {
  const int64_t count = positions * heads;
  const auto fill_end = [&](float value) {
    std::fill(scores + count, scores + round_up<int64_t>(count, kLanes), value);
  };
  if (cap != 0) {
    fill_end(0);
    for (int64_t i = 0; i < count; i += kLanes) hn::Store(soft_cap(hn::Load(kF32, scores + i), cap), kF32, scores + i);
  }
  fill_end(-INFINITY);
  Floats top = hn::Set(kF32, kNoScore);
  for (int64_t i = 0; i < count; i += kLanes) top = hn::Max(top, hn::Load(kF32, scores + i));
  HWY_ALIGN float tops[kLanes];
  hn::Store(top, kF32, tops);
  for (int lane = kLanes - 1; lane >= heads; --lane) tops[lane - heads] = std::max(tops[lane - heads], tops[lane]);
  for (int lane = heads; lane < kLanes; ++lane) tops[lane] = tops[lane - heads];
  top = hn::Load(kF32, tops);

  Floats sum = hn::Zero(kF32);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats weight = exp_of_negative(hn::Sub(hn::Load(kF32, scores + i), top));
    hn::Store(weight, kF32, scores + i);
    sum = hn::Add(sum, weight);
  }
  HWY_ALIGN float sums[kLanes];
  hn::Store(sum, kF32, sums);
  for (int lane = kLanes - 1; lane >= heads; --lane) sums[lane - heads] += sums[lane];
  std::fill_n(partials, heads * partial_floats, 0.0F);
  for (int head = 0; head < heads; ++head) {
    const Partial partial{partials + head * partial_floats};
    partial.highest() = tops[head];
    partial.total() = sums[head];
  }
}

// The parts of a span in the order of their use: its keys, then its values. They are fetched kStreams at a time.
class Parts {
 public:
  Parts(const Span& span, const Span* next) : keys_(add(span, span.cache.keys)), used_(add(span, span.cache.values)) {
    if (next == nullptr) return;
    // The next span's keys begin a set of their own.
    while (count_ % kStreams != 0) parts_[count_++] = {};
    add(*next, next->cache.keys);
  }

  // Calls body(page, positions before it) on each part of the keys or of the values. steps(part) is how often that
  // will step the page's prefetcher.
  template <class Steps, class Body>
  HWY_INLINE void for_each(const CacheRows& rows, bool values, float* scratch, const Steps& steps,
                           const Body& body) const {
    const int64_t size = padded_head(rows.size);
    int64_t before = 0;
    for (size_t index = values ? keys_ : 0; index < (values ? used_ : keys_); ++index) {
      const PagePart& part = parts_[index];
      const auto use = [&]<class Element>(const Element* data, int64_t stride_bytes) HWY_ATTR {
        const int64_t stride = stride_bytes / int64_t{sizeof(Element)};
        body(Page<Element>{data, part.count, size, stride, ahead_of(index, steps(part.count))}, before);
      };
      if (size == rows.size && rows.type == Type::F16) {
        use(reinterpret_cast<const hwy::float16_t*>(part.data), rows.row_stride);
      } else if (size == rows.size && rows.type == Type::BF16) {
        use(reinterpret_cast<const hwy::bfloat16_t*>(part.data), rows.row_stride);
      } else {
        widen(rows, part, scratch);
        use(scratch, size * int64_t{sizeof(float)});
      }
      before += part.count;
    }
  }

 private:
  size_t add(const Span& span, const CacheRows& rows) {
    for (int64_t position = span.first; position < span.end; position += parts_[count_++].count) {
      parts_[count_] = PagePart(rows, span.cache.pages, position, span.end);
    }
    return count_;
  }

  // Each part of a set fetches its share of every part of the next set.
  Prefetcher ahead_of(size_t index, size_t steps) const {
    const size_t set = index / kStreams * kStreams;
    Prefetcher::Starts starts{};
    size_t longest = 0;
    for (size_t i = set + kStreams; i < std::min(count_, set + 2 * kStreams); ++i) {
      longest = std::max<size_t>(longest, parts_[i].bytes);
    }
    const size_t share = round_up(ceil_div(longest, std::min(kStreams, used_ - set)), kCacheLine);
    for (size_t i = 0; i < kStreams; ++i) {
      const size_t later = set + kStreams + i;
      const PagePart& part = parts_[later < count_ && parts_[later].data ? later : index];
      starts[i] = reinterpret_cast<uintptr_t>(part.data) + (index - set) * share;
    }
    return {starts, share, steps};
  }

  std::array<PagePart, 3 * kSpanPositions / kPageTokens> parts_;
  size_t count_ = 0;
  size_t keys_, used_;  // where the span's keys and its values end
};

}  // namespace

// All the keys, one softmax, then all the values: nothing has to be rescaled.
void attend_span(const Span& span, const Span* next, const Queries& queries, float* partials, float* scratch) {
  const Parts parts(span, next);
  const int64_t heads = queries.heads;
  const int64_t partial_floats = Partial::floats(span.cache.values.size);
  const auto steps = [heads](int64_t loads, int64_t times) {
    int64_t total = 0;
    for_each_tile(heads, [&](int64_t /*head*/, int tile) { total += ceil_div<int64_t>(loads, vectors_at_once(tile)); });
    return total * times;
  };
  const int64_t value_vectors = padded_head(span.cache.values.size) / kLanes;
  const auto key_steps = [&](int64_t count) { return steps(count, 1); };
  const auto value_steps = [&](int64_t count) { return steps(value_vectors, ceil_div(count, kKeysInStep)); };

  HWY_ALIGN float scores[kSpanHeads * kHeadScores];
  parts.for_each(span.cache.keys, false, scratch, key_steps, [&](auto page, int64_t before) HWY_ATTR {
    for_each_tile(heads, [&](int64_t head, auto tile) HWY_ATTR {
      page.template score<tile>(queries.values + head * page.size, scores + head * kHeadScores + before * tile);
    });
  });
  for_each_tile(heads, [&](int64_t head, int tile) HWY_ATTR {
    weigh(scores + head * kHeadScores, span.end - span.first, tile, queries.soft_cap, partials + head * partial_floats,
          partial_floats);
  });
  parts.for_each(span.cache.values, true, scratch, value_steps, [&](auto page, int64_t before) HWY_ATTR {
    for_each_tile(heads, [&](int64_t head, auto tile) HWY_ATTR {
      page.template mix<tile>(scores + head * kHeadScores + before * tile, partials + head * partial_floats);
    });
  });
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wayra::cpu {

HWY_EXPORT(attend_span);

void attend_span(const Span& span, const Span* next, const Queries& queries, float* partials, float* scratch) {
  HWY_DYNAMIC_DISPATCH(attend_span)(span, next, queries, partials, scratch);
}

}  // namespace wayra::cpu
#endif
