#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/portable.h"
#include "graph/ops.h"

// Attention over one cache head, a page at a time with a running softmax.
namespace wayra::cpu {

// A multiple of every vector length. Heads in working memory are padded to it with zeros.
inline constexpr int64_t kHeadAlignment = 16;
constexpr int64_t padded_head(int64_t head_size) { return round_up(head_size, kHeadAlignment); }

// One sequence's keys and values in one cache head.
struct CacheHead {
  const std::byte *keys, *values;  // this head's part of page 0
  size_t page_bytes;
  const int32_t* pages;
  int64_t head_size;
  bool f16;
};

// The query heads that share a cache head, for some adjacent tokens of a sequence.
struct Queries {
  const float* values;  // [token][head][padded head], already scaled
  int64_t heads, tokens;
  int64_t first_position;
  int64_t window;           // never 0
  int64_t least_reach = 0;  // even earlier queries see this position; only for `attend_prompt`

  // The last position that a token sees.
  int64_t reach(int64_t token) const { return std::max(first_position + token, least_reach); }
};

// For prompts: a lane holds a query. Writes out[token * token_stride + head * head size].
void attend_prompt(const CacheHead& cache, const Queries& queries, float* out, int64_t token_stride, float* scratch);

// For a generated token: a lane holds an element of a head. Attends to the positions from `first` to before `end`, and
// leaves a Partial for each head.
void attend_span(const CacheHead& cache, const Queries& queries, int64_t first, int64_t end, float* partials,
                 float* scratch);

// The softmax of one query over some positions.
struct Partial {
  static constexpr int64_t floats(int64_t head_size) { return kHeadAlignment + padded_head(head_size); }

  float* data;

  float& highest() const { return data[0]; }
  float& total() const { return data[1]; }                // of exp(score - highest)
  float* mixed() const { return data + kHeadAlignment; }  // the values under those weights
};

// Enough for either kernel.
constexpr int64_t flash_scratch_floats(int64_t head_size, int64_t queries) {
  const int64_t page = padded_head(head_size) * kPageTokens;
  return 2 * page + round_up(queries, 2 * kHeadAlignment) * (2 * padded_head(head_size) + 3 + kPageTokens);
}

}  // namespace wayra::cpu
