#include <cmath>

#include "backends/cpu/flash.h"
#include "backends/cpu/prefetch.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/flash_prompt.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/flash_pages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {
namespace {

// One value for each query of a tile. With queries in the lanes, keys need no transposing and the softmax no sums
// across lanes; and a masked key adds an exact zero, so a query's result does not depend on its neighbours.
struct Column {
  Floats half[2];

  float& operator[](int64_t query) { return reinterpret_cast<float*>(half)[query]; }
};

constexpr int kTileQueries = 2 * kLanes;
constexpr int kRowsAtOnce = 4;

// sums[row] += a[row * row_stride + i * stride] * b[i], for each i below `count`.
HWY_INLINE void accumulate(const float* a, int64_t row_stride, int64_t stride, const Column* b, int64_t count,
                           Column (&sums)[kRowsAtOnce]) {
  _Pragma("GCC unroll 2") for (int64_t i = 0; i < count; ++i, a += stride) {
    WAYRA_UNROLL for (int row = 0; row < kRowsAtOnce; ++row) {
      const Floats factor = hn::Set(kF32, a[row * row_stride]);
      for (int half = 0; half < 2; ++half)
        sums[row].half[half] = hn::MulAdd(factor, b[i].half[half], sums[row].half[half]);
    }
  }
}

// The running state of a tile of queries.
struct Tile {
  static int64_t columns(int64_t padded) { return 3 + 2 * padded; }

  Tile(Column* memory, int64_t padded_size)
      : padded(padded_size),
        position(memory[0]),
        highest(memory[1]),
        total(memory[2]),
        queries(memory + 3),
        mixed(queries + padded) {}

  int64_t padded;
  Column &position, &highest, &total;  // positions are integers
  Column *queries, *mixed;

  // Spare lanes repeat the last query.
  void start(const Queries& all, int64_t first_query) {
    for (int lane = 0; lane < kTileQueries; ++lane) {
      const int64_t query = std::min(first_query + lane, all.tokens * all.heads - 1);
      const auto own_position = static_cast<int32_t>(all.reach(query / all.heads));
      std::memcpy(&position[lane], &own_position, sizeof own_position);
      highest[lane] = kNoScore;
      total[lane] = 0;
      for (int64_t i = 0; i < padded; ++i) queries[i][lane] = all.values[query * padded + i];
    }
    std::fill_n(mixed, padded, Column{hn::Zero(kF32), hn::Zero(kF32)});
  }

  // Scores past `count` are of stale rows, and are never read.
  void score(const float* keys, int64_t count, Column* scores, Prefetcher& ahead) const {
    for (int64_t key = 0; key < count; key += kRowsAtOnce) {
      ahead.step();
      Column sums[kRowsAtOnce];
      WAYRA_UNROLL for (Column& sum : sums) sum = {hn::Zero(kF32), hn::Zero(kF32)};
      accumulate(keys + key * padded, padded, 1, queries, padded, sums);
      WAYRA_UNROLL for (int row = 0; row < kRowsAtOnce; ++row) {
        for (int half = 0; half < 2; ++half) scores[key + row].half[half] = sums[row].half[half];
      }
    }
  }

  // Turns scores into weights, and returns what earlier sums must be scaled by.
  Floats weigh(int half, int64_t first_position, int64_t count, int64_t window, Column* scores) {
    Ints age = hn::Sub(hn::BitCast(kI32, position.half[half]), hn::Set(kI32, static_cast<int32_t>(first_position)));
    const Ints oldest = hn::Set(kI32, static_cast<int32_t>(window - 1));
    Floats top = highest.half[half];
    for (int64_t key = 0; key < count; ++key, age = hn::Sub(age, hn::Set(kI32, 1))) {
      const auto hidden = hn::RebindMask(kF32, hn::IsNegative(hn::Or(age, hn::Sub(oldest, age))));
      scores[key].half[half] = hn::IfThenElse(hidden, hn::Set(kF32, -INFINITY), scores[key].half[half]);
      top = hn::Max(top, scores[key].half[half]);
    }
    Floats sum = hn::Zero(kF32);
    for (int64_t key = 0; key < count; ++key) {
      scores[key].half[half] = exp_of_negative(hn::Sub(scores[key].half[half], top));
      sum = hn::Add(sum, scores[key].half[half]);
    }
    const Floats fade = exp_of_negative(hn::Sub(highest.half[half], top));
    highest.half[half] = top;
    total.half[half] = hn::MulAdd(total.half[half], fade, sum);
    return fade;
  }

  void mix(const float* values, int64_t count, const Column* weights, const Column& fade, Prefetcher& ahead) const {
    for (int64_t i = 0; i < padded; i += kRowsAtOnce) {
      ahead.step();
      Column sums[kRowsAtOnce];
      WAYRA_UNROLL for (Column& sum : sums) sum = {hn::Zero(kF32), hn::Zero(kF32)};
      accumulate(values + i, 1, padded, weights, count, sums);
      WAYRA_UNROLL for (int row = 0; row < kRowsAtOnce; ++row) {
        for (int half = 0; half < 2; ++half) {
          mixed[i + row].half[half] = hn::MulAdd(mixed[i + row].half[half], fade.half[half], sums[row].half[half]);
        }
      }
    }
  }
};

}  // namespace

void attend_prompt(const CacheHead& cache, const Queries& queries, float* out, int64_t token_stride, float* scratch) {
  const int64_t padded = padded_head(cache.head_size);
  const int64_t count = queries.tokens * queries.heads;
  float* keys = scratch;
  float* values = keys + padded * kPageTokens;
  auto* scores = reinterpret_cast<Column*>(values + padded * kPageTokens);
  const auto tile_of = [&](int64_t query) HWY_ATTR {
    return Tile(scores + kPageTokens + query / kTileQueries * Tile::columns(padded), padded);
  };
  for (int64_t query = 0; query < count; query += kTileQueries) tile_of(query).start(queries, query);

  const int64_t end = queries.reach(queries.tokens - 1) + 1;
  for (int64_t first = std::max<int64_t>(0, queries.first_position - queries.window + 1); first < end;) {
    const PagePart page(cache, first, end);
    first = page.end();
    widen(cache, page.keys, page.count, keys);
    widen(cache, page.values, page.count, values);
    const PagePart next = first < end ? PagePart(cache, first, end) : page;
    Prefetcher keys_ahead(next.keys, next.bytes(), 2 * kPageTokens / kRowsAtOnce);
    Prefetcher values_ahead(next.values, next.bytes(), 2 * padded / kRowsAtOnce);
    for (int64_t query = 0; query < count; query += kTileQueries) {
      const int64_t last_position = queries.reach((query + kTileQueries - 1) / queries.heads);
      const int64_t visible = std::min(page.count, last_position + 1 - page.first);
      if (visible <= 0) continue;
      Tile tile = tile_of(query);
      tile.score(keys, visible, scores, keys_ahead);
      Column fade;
      for (int half = 0; half < 2; ++half)
        fade.half[half] = tile.weigh(half, page.first, visible, queries.window, scores);
      tile.mix(values, visible, scores, fade, values_ahead);
    }
  }

  for (int64_t query = 0; query < count; ++query) {
    const Tile tile = tile_of(query);
    const float scale = 1 / tile.total[query % kTileQueries];
    float* head = out + query / queries.heads * token_stride + query % queries.heads * cache.head_size;
    for (int64_t i = 0; i < cache.head_size; ++i) head[i] = tile.mixed[i][query % kTileQueries] * scale;
  }
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wayra::cpu {

HWY_EXPORT(attend_prompt);

void attend_prompt(const CacheHead& cache, const Queries& queries, float* out, int64_t token_stride, float* scratch) {
  HWY_DYNAMIC_DISPATCH(attend_prompt)(cache, queries, out, token_stride, scratch);
}

}  // namespace wayra::cpu
#endif
