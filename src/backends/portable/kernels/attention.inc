// What the kernels of attention.h share. Needs views.inc and activations.inc.
#include "backends/portable/kernels/attention.h"

// Stands for a score that is masked, or for the largest of none.
FUNCTION float lowest_score() { return -3.0e38f; }

FUNCTION float score_of(AttentionParameters p, float product) {
  const float score = product * p.scale;
  return p.soft_cap == 0.0f ? score : p.soft_cap * tanh_of(score / p.soft_cap);
}

// What turns a head's weighted values into its result. `total` is the sum of exp(score - largest).
FUNCTION float final_factor(AttentionParameters p, int head, float largest, float total) {
  if (is_null(p.sinks)) return 1.0f / total;
  const float sink = load_f32(p.sinks, head);
  const float kept = exp(fmin(largest - sink, 0.0f));
  return kept / (total * kept + exp(fmin(sink - largest, 0.0f)));
}

FUNCTION int first_attended(AttentionParameters p, int position) {
  return p.window == 0 ? 0 : max(position - p.window + 1, 0);
}

// The pages that a generated token attends to are dealt to its splits, `span` to each.
STRUCT(Splits) { int first_page, end_page, span, used; };

FUNCTION Splits splits_of(AttentionParameters p, int position) {
  Splits splits;
  splits.first_page = first_attended(p, position) / kPageKeys;
  splits.end_page = position / kPageKeys + 1;
  const int pages = splits.end_page - splits.first_page;
  splits.span = pages <= p.splits ? 1 : (pages + p.splits - 1) / p.splits;
  splits.used = pages <= p.splits ? pages : (pages + splits.span - 1) / splits.span;
  return splits;
}

FUNCTION Address partial_at(AttentionParameters p, int token, int head, int split) {
  return p.partials + ((i64(token) * p.heads + head) * p.splits + split) * (p.values.count + 2) * 4;
}

FUNCTION int page_at(AttentionParameters p, int list, int index) {
  return int(min(load_u32(p.pages, list + index), uint(p.cache_pages - 1)));
}

// Eight elements of a cache. If the caches are `dense_halves`, which is F16 in aligned rows, `low` has all their bits.
STRUCT(Eight) { uvec4 low, high; };

// Zeros unless the key is `wanted`, and past the end of its row.
FUNCTION Eight fetch_eight(PlainView cache, bool dense_halves, int page, int head, int key, bool wanted, int first) {
  const Row row = row_at(cache, key, head, page, wanted);
  Eight eight;
  eight.low = uvec4(0u, 0u, 0u, 0u);
  eight.high = eight.low;
  if (!dense_halves) {
    eight.low = load_words(row, first);
    eight.high = load_words(row, first + 4);
  } else if (wanted && first < int(cache.count)) {
    eight.low = load_uvec4(row.data + 2 * first, 0);
  }
  return eight;
}

FUNCTION vec4 low_four(Eight e, bool dense_halves) {
  return dense_halves ? halves_of(uvec2(e.low.x, e.low.y)) : floats_of(e.low);
}
FUNCTION vec4 high_four(Eight e, bool dense_halves) {
  return dense_halves ? halves_of(uvec2(e.low.z, e.low.w)) : floats_of(e.high);
}

FUNCTION Address head_at(HeadSource source, int head, int token) {
  return source.data + (head * source.head_stride + token * source.token_stride);
}

// Up to `count` query heads of one cache head. Axis 1 counts these.
STRUCT(Heads) { int cache_head, first, count; };

FUNCTION Heads heads_of_group(AttentionParameters p, int most) {
  const int parts = (p.share + most - 1) / most;
  Heads heads;
  heads.cache_head = parts == 1 ? group_index(1) : group_index(1) / parts;
  const int before = (group_index(1) - heads.cache_head * parts) * most;
  heads.first = heads.cache_head * p.share + before;
  heads.count = min(most, p.share - before);
  return heads;
}

// Two elements of a head that RoPE turns together.
STRUCT(Turn) {
  int first, second;
  float cosine, sine;
};

FUNCTION Turn turn_of(AttentionParameters p, int pair, int position) {
  const bool apart = pair < p.pairs && p.halves != 0;
  Turn turn;
  turn.first = apart ? pair : 2 * pair;
  turn.second = apart ? pair + p.pairs : 2 * pair + 1;
  turn.cosine = 1.0f;
  turn.sine = 0.0f;
  if (pair < p.pairs) {
    const float angle = reduced_angle(float(position) * load_f32(p.frequencies, pair));
    turn.cosine = cos(angle) * p.magnitude;
    turn.sine = sin(angle) * p.magnitude;
  }
  return turn;
}

// `squares` has the partial sums of the head.
FUNCTION vec2 turned_pair(HeadSource source, int size, Turn turn, vec2 x, Shared squares) {
  if (!is_null(source.norm_weight)) {
    vec4 total = shared_vec4(squares, 0);
    UNROLL for (int i = 1; i < kNormLanes / 4; ++i) total += shared_vec4(squares, i);
    const float factor = rsqrt(sum_of_four(total) / float(size) + source.epsilon);
    x = vec2(x.x * factor * load_f32(source.norm_weight, turn.first),
             x.y * factor * load_f32(source.norm_weight, turn.second));
  }
  return vec2(fma(x.x, turn.cosine, -x.y * turn.sine), fma(x.y, turn.cosine, x.x * turn.sine));
}

FUNCTION vec2 pair_at(Address head, Turn turn) { return vec2(load_f32(head, turn.first), load_f32(head, turn.second)); }

FUNCTION void append(Row row, int i, float x) {
  store_bits(row, i, narrow(row.coding == kAsF16 ? int(kAsFiniteF16) : row.coding, float_to_bits(x)));
}

// The key's come after those of kMaxGroupHeads queries.
FUNCTION void sum_squares(AttentionParameters p, Heads heads, int token, bool appends, Shared squares) {
  ROLLED for (int i = thread_index(); i < kNormWords; i += group_size()) {
    const int index = i / kNormLanes;
    if (index == kMaxGroupHeads ? !appends : index >= heads.count) continue;
    const Address head =
        index < heads.count ? head_at(p.q, heads.first + index, token) : head_at(p.k, heads.cache_head, token);
    float sum = 0.0f;
    for (int j = i % kNormLanes; j < int(p.keys.count); j += kNormLanes)
      sum = fma(load_f32(head, j), load_f32(head, j), sum);
    set_shared_f32(squares, i, sum);
  }
}

// Norms and turns `most` query heads into `queries`, `pitch` words apart; those past heads.count repeat the last.
// If it `appends`, does the same to the key and writes it and the value into caches of floats. Uses kNormWords at
// `squares`.
FUNCTION void prepare_heads(AttentionParameters p, Heads heads, int most, int token, int position, bool appends,
                            Shared queries, int pitch, Shared squares) {
  const int size = int(p.keys.count);
  if (!is_null(p.q.norm_weight) || !is_null(p.k.norm_weight)) sum_squares(p, heads, token, appends, squares);
  group_barrier();
  const int slot = !appends || is_null(p.slots) ? token : load_i32(p.slots, token);
  const bool writes = appends && slot >= 0 && slot >> 6 < p.cache_pages;
  ROLLED for (int pair = thread_index(); 2 * pair < size; pair += group_size()) {
    const Turn turn = turn_of(p, pair, position);
    vec2 x[kMaxGroupHeads];
    UNROLL for (int h = 0; h < kMaxGroupHeads; ++h) {
      if (h < most) x[h] = pair_at(head_at(p.q, heads.first + min(h, heads.count - 1), token), turn);
    }
    if (writes) {
      const vec2 key = turned_pair(p.k, size, turn, pair_at(head_at(p.k, heads.cache_head, token), turn),
                                   squares + kMaxGroupHeads * kNormLanes);
      const Row row = row_at(p.keys, slot & (kPageKeys - 1), heads.cache_head, slot >> 6, true);
      append(row, turn.first, key.x);
      append(row, turn.second, key.y);
    }
    UNROLL for (int h = 0; h < kMaxGroupHeads; ++h) {
      if (h >= most) continue;
      const vec2 query = turned_pair(p.q, size, turn, x[h], squares + min(h, heads.count - 1) * kNormLanes);
      set_shared_f32(queries, h * pitch + turn.first, query.x);
      set_shared_f32(queries, h * pitch + turn.second, query.y);
    }
  }
  // From the other end of the group, whose threads have no pair.
  ROLLED for (int i = group_size() - 1 - thread_index(); writes && i < int(p.values.count); i += group_size()) {
    append(row_at(p.values, slot & (kPageKeys - 1), heads.cache_head, slot >> 6, true), i,
           load_f32(head_at(p.v, heads.cache_head, token), i));
  }
  memory_barrier();
}
