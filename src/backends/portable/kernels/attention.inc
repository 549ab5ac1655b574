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

// Heads in shared memory, `pitch` words apart: the value, the key, and then the queries.
STRUCT(Prepared) {
  Shared value, key, queries;
  int pitch;
};

// The first two take room only if there is a key.
FUNCTION Prepared prepared_at(AttentionParameters p, Shared place) {
  Prepared prepared;
  prepared.pitch = (int(p.keys.count) + 7) & ~7;
  prepared.value = place;
  prepared.key = place + (is_null(p.k.data) ? 0 : (int(p.values.count) + 7) & ~7);
  prepared.queries = prepared.key + (is_null(p.k.data) ? 0 : prepared.pitch);
  return prepared;
}

FUNCTION uint cache_bits(PlainView cache, float x) {
  return narrow(cache.coding == kAsF16 ? int(kAsFiniteF16) : cache.coding, float_to_bits(x));
}

FUNCTION uint as_cached(PlainView cache, float x) { return widen(cache.coding, cache_bits(cache, x)); }

// Index -1 is the key.
FUNCTION Address query_or_key(AttentionParameters p, Heads heads, int index, int token) {
  return index < 0 ? head_at(p.k, heads.cache_head, token) : head_at(p.q, heads.first + index, token);
}

FUNCTION void sum_squares(AttentionParameters p, Heads heads, int first, int token, Shared squares) {
  ROLLED for (int i = (first + 1) * kNormLanes + thread_index(); i < (heads.count + 1) * kNormLanes;
              i += group_size()) {
    const Address head = query_or_key(p, heads, i / kNormLanes - 1, token);
    float sum = 0.0f;
    for (int j = i % kNormLanes; j < int(p.keys.count); j += kNormLanes)
      sum = fma(load_f32(head, j), load_f32(head, j), sum);
    set_shared_f32(squares, i, sum);
  }
}

// Norms and turns the queries. `with_key`, it does the same to the key, and rounds it and the value as their caches of
// floats would. Uses kNormWords at `squares`.
FUNCTION void prepare_heads(AttentionParameters p, Heads heads, int token, int position, bool with_key,
                            Prepared prepared, Shared squares) {
  const int size = int(p.keys.count);
  const int first = with_key ? -1 : 0;
  if (!is_null(p.q.norm_weight) || !is_null(p.k.norm_weight)) sum_squares(p, heads, first, token, squares);
  group_barrier();
  const int own = first + thread_index() / kPairLanes;
  ROLLED for (int pair = thread_index() % kPairLanes; 2 * pair < size && own < heads.count; pair += kPairLanes) {
    const Turn turn = turn_of(p, pair, position);
    ROLLED for (int index = own; index < heads.count; index += group_size() / kPairLanes) {
      HeadSource source = p.q;
      if (index < 0) source = p.k;
      const Address head = query_or_key(p, heads, index, token);
      const vec2 x = turned_pair(source, size, turn, vec2(load_f32(head, turn.first), load_f32(head, turn.second)),
                                 squares + (index + 1) * kNormLanes);
      const Shared into = prepared.queries + index * prepared.pitch;
      set_shared_u32(into, turn.first, index < 0 ? as_cached(p.keys, x.x) : float_to_bits(x.x));
      set_shared_u32(into, turn.second, index < 0 ? as_cached(p.keys, x.y) : float_to_bits(x.y));
    }
  }
  // From the other end of the group, whose threads may have no head.
  ROLLED for (int i = group_size() - 1 - thread_index(); with_key && i < int(p.values.count); i += group_size()) {
    set_shared_u32(prepared.value, i, as_cached(p.values, load_f32(head_at(p.v, heads.cache_head, token), i)));
  }
  group_barrier();
}

FUNCTION void append_row(PlainView cache, int slot, int head, Shared row) {
  ROLLED for (int i = group_size() - 1 - thread_index(); i < int(cache.count); i += group_size()) {
    store_bits(row_at(cache, slot & (kPageKeys - 1), head, slot >> 6, true), i, cache_bits(cache, shared_f32(row, i)));
  }
}

// Of the groups that have prepared a key, that with the cache head's first query writes it.
FUNCTION void append_heads(AttentionParameters p, Heads heads, int slot, Prepared prepared) {
  if (heads.first != heads.cache_head * p.share || slot < 0 || slot >> 6 >= p.cache_pages) return;
  append_row(p.keys, slot, heads.cache_head, prepared.key);
  append_row(p.values, slot, heads.cache_head, prepared.value);
}
