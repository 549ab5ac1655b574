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
  static int64_t columns(int64_t key_size, int64_t value_size) { return 3 + key_size + value_size; }

  Tile(Column* memory, int64_t padded_keys, int64_t padded_values)
      : key_size(padded_keys),
        value_size(padded_values),
        position(memory[0]),
        highest(memory[1]),
        total(memory[2]),
        queries(memory + 3),
        mixed(queries + key_size) {}

  int64_t key_size, value_size;
  Column &position, &highest, &total;  // positions are integers
  Column *queries, *mixed;

  // Spare lanes repeat the last query.
  void start(const Queries& all, const Prompt& prompt, int64_t first_query) {
    for (int lane = 0; lane < kTileQueries; ++lane) {
      const int64_t query = std::min(first_query + lane, prompt.tokens * all.heads - 1);
      const auto own_position = static_cast<int32_t>(prompt.reach(query / all.heads));
      std::memcpy(&position[lane], &own_position, sizeof own_position);
      const float sink = prompt.sinks ? prompt.sinks[query % all.heads] : -INFINITY;
      highest[lane] = std::max(sink, kNoScore);
      total[lane] = sink == -INFINITY ? 0 : 1;
      for (int64_t i = 0; i < key_size; ++i) queries[i][lane] = all.values[query * key_size + i];
    }
    std::fill_n(mixed, value_size, Column{hn::Zero(kF32), hn::Zero(kF32)});
  }

  // Scores past `count` are of stale rows, and are never read.
  void score(const float* keys, int64_t count, Column* scores, Prefetcher& ahead) const {
    for (int64_t key = 0; key < count; key += kRowsAtOnce) {
      ahead.step();
      Column sums[kRowsAtOnce];
      WAYRA_UNROLL for (Column& sum : sums) sum = {hn::Zero(kF32), hn::Zero(kF32)};
      accumulate(keys + key * key_size, key_size, 1, queries, key_size, sums);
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

  void mix(const float* values, int64_t stride, int64_t count, const Column* weights, const Column& fade,
           Prefetcher& ahead) const {
    for (int64_t i = 0; i < value_size; i += kRowsAtOnce) {
      ahead.step();
      Column sums[kRowsAtOnce];
      WAYRA_UNROLL for (Column& sum : sums) sum = {hn::Zero(kF32), hn::Zero(kF32)};
      accumulate(values + i, 1, stride, weights, count, sums);
      WAYRA_UNROLL for (int row = 0; row < kRowsAtOnce; ++row) {
        for (int half = 0; half < 2; ++half) {
          mixed[i + row].half[half] = hn::MulAdd(mixed[i + row].half[half], fade.half[half], sums[row].half[half]);
        }
      }
    }
  }
};

void cap_scores(Column* scores, int64_t count, float cap) {
  for (int64_t key = 0; key < count; ++key) {
    for (Floats& score : scores[key].half) score = soft_cap(score, cap);
  }
}

// A compressed cache keeps its values as the start of its keys.
bool starts_with(const CacheRows& keys, const CacheRows& values) {
  return keys.data == values.data && keys.type == values.type && keys.size >= values.size &&
         keys.row_stride == values.row_stride && keys.page_stride == values.page_stride;
}

}  // namespace

void attend_prompt(const CacheHead& cache, const Queries& queries, const Prompt& prompt, float* scratch) {
  const int64_t key_size = padded_head(cache.keys.size);
  const int64_t value_size = padded_head(cache.values.size);
  const int64_t count = prompt.tokens * queries.heads;
  const bool shared = starts_with(cache.keys, cache.values);
  float* keys = scratch;
  float* values = shared ? keys : keys + key_size * kPageTokens;
  auto* scores = reinterpret_cast<Column*>(scratch + (key_size + value_size) * kPageTokens);
  const auto tile_of = [&](int64_t query) HWY_ATTR {
    return Tile(scores + kPageTokens + query / kTileQueries * Tile::columns(key_size, value_size), key_size,
                value_size);
  };
  for (int64_t query = 0; query < count; query += kTileQueries) tile_of(query).start(queries, prompt, query);

  const int64_t end = prompt.reach(prompt.tokens - 1) + 1;
  for (int64_t first = std::max<int64_t>(0, prompt.first_position - prompt.window + 1); first < end;) {
    const PagePart page(cache.keys, cache.pages, first, end);
    widen(cache.keys, page, keys);
    if (!shared) widen(cache.values, PagePart(cache.values, cache.pages, first, end), values);
    const auto fetch_next = [&](const CacheRows& rows, int64_t steps) HWY_ATTR {
      const PagePart next(rows, cache.pages, std::min(first + page.count, end - 1), end);
      return Prefetcher(next.data, next.bytes, 2 * steps / kRowsAtOnce + 1);
    };
    Prefetcher keys_ahead = fetch_next(cache.keys, kPageTokens);
    Prefetcher values_ahead = fetch_next(cache.values, value_size);
    for (int64_t query = 0; query < count; query += kTileQueries) {
      const int64_t last_position = prompt.reach((query + kTileQueries - 1) / queries.heads);
      const int64_t visible = std::min(page.count, last_position + 1 - first);
      if (visible <= 0) continue;
      Tile tile = tile_of(query);
      tile.score(keys, visible, scores, keys_ahead);
      if (queries.soft_cap != 0) cap_scores(scores, visible, queries.soft_cap);
      Column fade;
      for (int half = 0; half < 2; ++half) fade.half[half] = tile.weigh(half, first, visible, prompt.window, scores);
      tile.mix(values, shared ? key_size : value_size, visible, scores, fade, values_ahead);
    }
    first += page.count;
  }

  for (int64_t query = 0; query < count; ++query) {
    const Tile tile = tile_of(query);
    const float scale = 1 / tile.total[query % kTileQueries];
    float* head = prompt.out + query / queries.heads * prompt.token_stride + query % queries.heads * cache.values.size;
    for (int64_t i = 0; i < cache.values.size; ++i) head[i] = tile.mixed[i][query % kTileQueries] * scale;
  }
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wayra::cpu {

HWY_EXPORT(attend_prompt);

void attend_prompt(const CacheHead& cache, const Queries& queries, const Prompt& prompt, float* scratch) {
  HWY_DYNAMIC_DISPATCH(attend_prompt)(cache, queries, prompt, scratch);
}

}  // namespace wayra::cpu
#endif
