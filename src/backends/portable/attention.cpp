#include "backends/portable/attention.h"

#include <algorithm>
#include <bit>

#include "backends/portable/general/general.h"
#include "backends/portable/general/plans.h"
#include "backends/portable/kernels/attention.h"
#include "backends/portable/kernels/cooperative/cooperative.h"
#include "base/portable.h"

namespace wayra::portable {
namespace {

static_assert(kPageKeys == kPageTokens);

// The operands that both forms of the step have.
struct Attended {
  op::Attention op;
  const Operand &q, &keys, &values;
  Sequences<Operand> sequences;
  std::optional<Operand> sinks;
  const Operand& output;
};

Attended attended_of(const step::SelfAttention& step) {
  return {step.op, step.q, step.key_cache, step.value_cache, step.sequences, step.sinks, step.output};
}

Attended attended_of(const step::Plain& step) {
  const auto& in = step.inputs;
  return {std::get<op::Attention>(step.op),
          in[0],
          in[1],
          in[2],
          {in[3], in[4], in[5], in[6]},
          in.size() > 7 ? std::optional(in[7]) : std::nullopt,
          step.output};
}

int64_t count_row_tiles(int64_t tokens, int64_t share, int64_t sequences, int height = kPromptRows) {
  return tokens * share / height + sequences;
}

bool fits(const Attended& step) {
  const Shape& q = step.q.shape;
  const Sequences<Operand>& sequences = step.sequences;
  const bool dense = sequences.positions.is_dense() && sequences.row_starts.is_dense() &&
                     sequences.page_starts.is_dense() && sequences.pages.is_dense() &&
                     (!step.sinks || step.sinks->is_dense());
  const int64_t tiles = count_row_tiles(q[2], q[1] / step.keys.shape[2], sequences.page_starts.shape[0]);
  return dense && step.q.strides[0] == 1 && q[0] % 2 == 0 && std::max(q[0], step.values.shape[0]) <= kMaxHeadSize &&
         std::max({q[1], q[2], tiles}) <= kMaxGroups && step.keys.shape[3] <= INT32_MAX / kPageTokens;
}

HeadSource source_of(const Placed& x, const std::optional<step::ScaledNorm>& norm = std::nullopt) {
  const PlainView view = view_of(x);
  return {x.data, norm ? address_of(norm->weight) : Address{}, view.stride1, view.stride2, norm ? norm->op.epsilon : 0};
}

AttentionParameters parameters_of(const Attended& step) {
  const Shape& q = step.q.shape;
  return {.q = source_of(step.q),
          .keys = view_of(step.keys),
          .values = view_of(step.values),
          .result = view_of(step.output),
          .slots = address_of(step.sequences.positions),
          .sinks = address_of(step.sinks),
          .positions = address_of(step.sequences.positions),
          .row_starts = address_of(step.sequences.row_starts),
          .page_starts = address_of(step.sequences.page_starts),
          .pages = address_of(step.sequences.pages),
          .heads = static_cast<int>(q[1]),
          .share = static_cast<int>(q[1] / step.keys.shape[2]),
          .tokens = static_cast<int>(q[2]),
          .sequences = static_cast<int>(step.sequences.page_starts.shape[0]),
          .cache_pages = static_cast<int>(std::min(step.keys.shape[3], step.values.shape[3])),
          .window = step.op.window,
          .causal = step.op.causal,
          .scale = step.op.scale,
          .soft_cap = step.op.soft_cap};
}

// Whether both caches are F16, and they and the queries can be read 16 bytes at a time.
bool has_dense_halves(const AttentionParameters& p) {
  const auto is_dense = [](const PlainView& cache) {
    const i64 starts = static_cast<i64>(cache.data.bits) | cache.stride1 | cache.stride2 | cache.stride3;
    return cache.coding == kAsF16 && cache.stride0 == 2 && cache.count % 8 == 0 && starts % 16 == 0;
  };
  return is_dense(p.keys) && is_dense(p.values) &&
         (static_cast<i64>(p.q.data.bits) | p.q.head_stride | p.q.token_stride) % 16 == 0;
}

// Groups for the query heads, as heads_of_group counts them.
int count_head_groups(const AttentionParameters& p, int most) { return p.heads / p.share * ceil_div(p.share, most); }

constexpr int kMaxFusedSize = 256;  // of heads whose key and value fit beside all else that a decoding group keeps

// For `heads` queries, and the key and value if there are any. There are few sizes, as each is a variant.
int prepared_words(const AttentionParameters& p, int heads, const Limits& limits) {
  const int64_t size = std::max(p.keys.count, p.values.count);
  if (limits.software) return (kMaxGroupHeads + 2) * kMaxHeadSize;
  if (size <= kMaxFusedSize) return (heads + 2) * (size <= 128 ? 128 : kMaxFusedSize);
  return (heads + (p.k.data.bits == Address::kUnset ? 0 : 2)) * kMaxHeadSize;
}

void launch_decode(Planner& planner, AttentionParameters p, const Mode& mode) {
  constexpr int kMostSplits = 64;
  const Limits& limits = planner.limits();
  const int heads = limits.software ? kMaxGroupHeads : std::min<int>(std::bit_ceil<unsigned>(p.share), kMaxGroupHeads);
  const int threads = limits.software ? kSmallGroup : std::min(limits.max_threads, 256);
  const int groups = count_head_groups(p, heads);
  p.splits = std::clamp(2 * limits.compute_units / (groups * (mode.deterministic ? 1 : p.sequences)), 1, kMostSplits);
  if (p.splits > 1)
    p.partials = planner.workspace(sizeof(float) * p.tokens * p.heads * p.splits * (p.values.count + 2));
  const bool halves = has_dense_halves(p);
  const int words =
      2 * kMaxGroupHeads + std::max(heads * (threads + 2 * kPageKeys) + prepared_words(p, heads, limits), 9 * threads);
  planner.launch({"attention_decode", threads, words, {halves, heads, halves && !limits.software ? 4 : 1}},
                 {p.splits, groups, p.tokens}, p);
  if (p.splits > 1) planner.launch({"attention_merge", kSmallGroup}, {p.heads, p.tokens, 1}, p);
}

// Returns false, having done nothing, where the device or the caches do not suit it.
bool launch_cooperative(Planner& planner, const AttentionParameters& p) {
  const int64_t widest = std::max(p.keys.count, p.values.count);
  const int size = widest <= 64 ? 64 : 128;
  const int words = kPageKeys * (size / 2 + 4) + kAttendedRows * (kPageKeys + 5) + kAttentionThreads;
  const Limits& limits = planner.limits();
  if (!limits.cooperative_matrix || !has_dense_halves(p) || widest > size || words > limits.shared_words) return false;
  const int64_t tiles = count_row_tiles(p.tokens, p.share, p.sequences, kAttendedRows);
  planner.launch({"cooperative/attention", kAttentionThreads, words, {size}},
                 {static_cast<int>(tiles), p.heads / p.share, 1}, p);
  return true;
}

void launch_prompt(Planner& planner, const AttentionParameters& p) {
  if (launch_cooperative(planner, p)) return;
  const bool software = planner.limits().software;
  const int all_chunks = ceil_div(static_cast<int>(p.values.count), kValueChunk);
  const int chunks = software ? 1 : std::min(all_chunks, kMaxValueChunks);
  planner.launch(
      {"attention_prompt", kPromptThreads, kPromptSharedWords, {has_dense_halves(p), chunks, software ? 1 : 8}},
      {static_cast<int>(count_row_tiles(p.tokens, p.share, p.sequences)), p.heads / p.share,
       ceil_div(all_chunks, chunks)},
      p);
}

bool decodes(const AttentionParameters& p, const Mode& mode) { return mode.phase == Phase::decode && p.causal != 0; }

void launch_attention(Planner& planner, const AttentionParameters& p, const Mode& mode) {
  if (decodes(p, mode)) return launch_decode(planner, p, mode);
  launch_prompt(planner, p);
}

// Returns the queries. The kernel writes floats alone, so for other caches it writes rows that are then appended.
Placed launch_prepare(Planner& planner, AttentionParameters p, const step::SelfAttention& step) {
  const Placed queries = make_temporary(planner, Type::F32, step.q.shape);
  p.result = view_of(queries);
  const auto launch = [&] {
    planner.launch({"attention_prepare", kPairLanes, kNormWords + prepared_words(p, kMaxGroupHeads, planner.limits())},
                   {p.tokens, count_head_groups(p, kMaxGroupHeads), 1}, p);
  };
  if (is_float(step.key_cache.type) && is_float(step.value_cache.type)) {
    launch();
    return queries;
  }
  const Placed keys = make_temporary(planner, Type::F32, step.k.shape);
  const Placed values = make_temporary(planner, Type::F32, step.v.shape);
  const auto as_cache = [](const Placed& x) {
    const Layout pages{
        x.type, {x.shape[0], kPageTokens, x.shape[1], 2}, {1, x.strides[2], x.strides[1], kPageTokens * x.strides[2]}};
    return view_of({pages, x.data});
  };
  p.keys = as_cache(keys);
  p.values = as_cache(values);
  p.in_order = 1;
  p.cache_pages = ceil_div(p.tokens, kPageTokens);
  launch();
  plan(planner, op::CacheAppend{}, {keys, step.slots}, step.key_cache);
  plan(planner, op::CacheAppend{}, {values, step.slots}, step.value_cache);
  return queries;
}

bool has_room_for_tiles(const Limits& limits) { return limits.allows(kSmallGroup, 8192); }

// The step as its plain ops.
void plan_unfused(Planner& planner, const step::SelfAttention& step, const Mode& mode) {
  const Sequences<Operand>& sequences = step.sequences;
  const auto prepared = [&](Operand x, const std::optional<step::ScaledNorm>& norm) {
    if (norm) {
      const Operand normed = as_operand(make_temporary(planner, Type::F32, x.shape));
      plan_normalize(planner, {*norm, dense_copy(planner, x), normed});
      x = normed;
    }
    if (!step.rope) return x;
    const Placed turned = make_temporary(planner, Type::F32, x.shape);
    plan(planner, step.rope->op, {x, sequences.positions, step.rope->frequencies}, turned);
    return as_operand(turned);
  };
  plan(planner, op::CacheAppend{}, {prepared(step.k, step.k_norm), step.slots}, step.key_cache);
  plan(planner, op::CacheAppend{}, {step.v, step.slots}, step.value_cache);
  step::Plain attention{step.op,
                        {prepared(step.q, step.q_norm), step.key_cache, step.value_cache, sequences.positions,
                         sequences.row_starts, sequences.page_starts, sequences.pages},
                        step.output};
  if (step.sinks) attention.inputs.push_back(*step.sinks);
  plan_general(planner, attention, mode.deterministic);
}

}  // namespace

bool supports_attention(const step::SelfAttention& step) {
  const auto is_rms = [](const auto& norm) { return !norm || (!norm->op.centered && !norm->bias); };
  return fits(attended_of(step)) && is_rms(step.q_norm) && is_rms(step.k_norm);
}

void plan_attention(Planner& planner, const step::SelfAttention& step, const Mode& mode) {
  if (!has_room_for_tiles(planner.limits())) return plan_unfused(planner, step, mode);
  AttentionParameters plain = parameters_of(attended_of(step));
  AttentionParameters whole = plain;
  whole.q = source_of(step.q, step.q_norm);
  whole.k = source_of(step.k, step.k_norm);
  whole.v = source_of(step.v);
  whole.slots = address_of(step.slots);
  if (step.rope) {
    whole.frequencies = address_of(step.rope->frequencies);
    whole.pairs = static_cast<int>(step.rope->frequencies.shape[0]);
    whole.halves = step.rope->op.pairing == op::Rope::Pairing::halves;
    whole.magnitude = step.rope->op.magnitude;
  }
  const auto can_fuse = [](const Operand& cache) {
    return is_float(cache.type) && cache.shape[0] % 8 == 0 && cache.shape[0] <= kMaxFusedSize;
  };
  // One launch does both if no token reads another's key.
  if (decodes(whole, mode) && whole.tokens == whole.sequences && !mode.deterministic && can_fuse(step.key_cache) &&
      can_fuse(step.value_cache)) {
    return launch_decode(planner, whole, mode);
  }
  plain.q = source_of(launch_prepare(planner, whole, step));
  launch_attention(planner, plain, mode);
}

bool supports_attention(const step::Plain& step, const Limits& limits) {
  return std::holds_alternative<op::Attention>(step.op) && has_room_for_tiles(limits) && fits(attended_of(step));
}

void plan_attention(Planner& planner, const step::Plain& step, const Mode& mode) {
  launch_attention(planner, parameters_of(attended_of(step)), mode);
}

}  // namespace wayra::portable
