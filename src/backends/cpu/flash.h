#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/portable.h"
#include "wayra/ops.h"
#include "wayra/type.h"

// Attention over one cache head, a page at a time.
namespace wayra::cpu {

// A multiple of every vector length. Heads in working memory are padded to it with zeros.
inline constexpr int64_t kHeadAlignment = 16;
constexpr int64_t padded_head(int64_t head_size) { return round_up(head_size, kHeadAlignment); }

// The keys or the values of one cache head.
struct CacheRows {
  Type type;
  int64_t size;
  std::byte* data;                  // this head's part of page 0
  int64_t row_stride, page_stride;  // in bytes

  std::byte* row(int64_t page, int64_t token) const { return data + page * page_stride + token * row_stride; }
};

struct CacheHead {
  CacheRows keys, values;
  const int32_t* pages;  // of one sequence
};

// Query heads that share a cache head, for some adjacent tokens of a sequence.
struct Queries {
  const float* values;  // [token][head][padded head], already scaled
  int64_t heads;
  float soft_cap;
};

struct Prompt {
  int64_t tokens, first_position;
  int64_t window;       // never 0
  int64_t least_reach;  // even earlier queries see this position
  const float* sinks;   // null, or one for each head
  float* out;           // [token * token_stride + head * value size]
  int64_t token_stride;

  // The last position that a token sees.
  int64_t reach(int64_t token) const { return std::max(first_position + token, least_reach); }
};

// A lane holds a query, and the softmax runs from page to page.
void attend_prompt(const CacheHead& cache, const Queries& queries, const Prompt& prompt, float* scratch);

// Decode cuts a context at the multiples of this, whatever the threads or the batch, so its rounding is always the
// same.
inline constexpr int64_t kSpanPositions = 8 * kPageTokens;
inline constexpr int64_t kSpanHeads = 8;

// Positions between two such multiples.
struct Span {
  CacheHead cache;
  int64_t first, end;
};

// For up to kSpanHeads heads of a generated token: a lane holds an element of a head. Leaves a Partial for each head,
// and begins to fetch `next` unless that is null.
void attend_span(const Span& span, const Span* next, const Queries& queries, float* partials, float* scratch);

// The softmax of one query over some positions.
struct Partial {
  static constexpr int64_t floats(int64_t value_size) { return kHeadAlignment + padded_head(value_size); }

  float* data;

  float& highest() const { return data[0]; }
  float& total() const { return data[1]; }                // of exp(score - highest)
  float* mixed() const { return data + kHeadAlignment; }  // the values under those weights
};

// Enough for either kernel.
constexpr int64_t flash_scratch_floats(int64_t key_size, int64_t value_size, int64_t queries) {
  const int64_t sizes = padded_head(key_size) + padded_head(value_size);
  return sizes * kPageTokens + round_up(queries, 2 * kHeadAlignment) * (sizes + 3 + kPageTokens);
}

}  // namespace wayra::cpu
