#include <numeric>

#include "base/portable.h"
#include "ops/forms.h"
#include "ops/grid.h"

namespace wayra::harness {
namespace {

using Mix = std::vector<AttentionForm::Sequence>;
using Pairing = op::Rope::Pairing;

constexpr std::array kCommonCaches{Type::F16, Type::F32};

// Ends fall before, on and after the edges of pages.
const Mix kRaggedDecode{{0, 1}, {63, 1}, {64, 1}, {200, 1}, {5, 1}};
const Mix kDrafts{{0, 8}, {61, 5}, {9, 1}, {1021, 8}, {300, 64}};
const Mix kRaggedPrefill{{0, 70}, {130, 1}, {59, 5}, {64, 19}, {0, 1}};

const Mix& ragged(Phase phase) { return phase == Phase::decode ? kRaggedDecode : kRaggedPrefill; }

std::vector<int32_t> counting(int32_t first, int64_t count) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

enum class Source : uint8_t { separate, slices };

// Queries are long enough that a few keys take most of the weight, so that a lost or doubled key shows.
auto on_random_heads(const AttentionForm& form, Source source = Source::separate, float query_scale = 2) {
  return [=](Case& c) {
    const int64_t q_width = int64_t{form.head_size} * form.heads;
    const int64_t kv_width = int64_t{form.head_size} * form.cache_heads;
    const int64_t v_width = form.value_length() * form.cache_heads;
    std::array<Tensor, 3> qkv;
    if (source == Source::slices) {
      const Tensor all = c.random({q_width + kv_width + v_width, form.tokens()}, 1.4F);
      qkv = {slice(all, 0, 0, q_width), slice(all, 0, q_width, kv_width), slice(all, 0, q_width + kv_width, v_width)};
    } else {
      qkv = {c.random({q_width, form.tokens()}, query_scale), c.random({kv_width, form.tokens()}),
             c.random({v_width, form.tokens()}, form.cached_values_spread, form.cached_values_mean)};
    }
    const Tensor mixed = form.apply(c, qkv[0], qkv[1], qkv[2], kExact);
    c.check("output", mixed, form.tolerance() * std::max(1.0F, query_scale / 4));
  };
}

void add(Catalog& cases, const AttentionForm& form, Phase phase, const char* note = "",
         Source source = Source::separate, float query_scale = 2) {
  Recipe& recipe =
      cases.add("FLASH_ATTN_EXT", form.describe() + note, on_random_heads(form, source, query_scale), phase);
  if (!form.values_in_keys) recipe.fused = "SelfAttention";
}

// Visits both phases and both cache types, with the phase's ragged batch.
void for_each_phase_and_cache(const std::function<void(Phase, AttentionForm)>& visit) {
  for (const Phase phase : kPhases) {
    for (const Type cache : kCommonCaches) visit(phase, {.sequences = ragged(phase), .cache = cache});
  }
}

void attention_of_each_head_size_and_group(Catalog& cases) {
  for_each_phase_and_cache([&](Phase phase, AttentionForm form) {
    for (const int head_size : {64, 80, 128}) {
      for (const int group : {1, 3, 4, 7, 8}) {
        form.head_size = head_size;
        form.cache_heads = group < 7 ? 2 : 1;
        form.heads = group * form.cache_heads;
        form.pairing = group % 2 == 0 ? Pairing::adjacent : Pairing::halves;
        if (cases.one_in(form.cache == Type::F16 ? 2 : 7)) add(cases, form, phase);
      }
    }
  });
}

void attention_of_rare_shapes(Catalog& cases) {
  for_each_phase_and_cache([&](Phase phase, AttentionForm form) {
    for (const auto& [head_size, heads] :
         {std::pair{256, 2}, {512, 4}, {96, 2}, {32, 2}, {10, 3}, {64, 16}, {64, 19}}) {
      form.head_size = head_size;
      form.heads = heads;
      if (form.cache == Type::F16 || cases.one_in(3)) add(cases, form, phase);
    }
  });
}

void attention_with_each_rope_and_norm(Catalog& cases) {
  for_each_phase_and_cache([&](Phase phase, AttentionForm form) {
    form.heads = 2;
    for (const auto& [pairing, pairs] : {std::pair{Pairing::adjacent, 0},
                                         {Pairing::adjacent, -1},
                                         {Pairing::halves, -1},
                                         {Pairing::adjacent, 16},
                                         {Pairing::halves, 13}}) {
      for (const bool head_norms : {false, true}) {
        form.head_size = head_norms ? 128 : 64;
        form.pairing = pairing;
        form.rope_pairs = pairs;
        form.head_norms = head_norms;
        if (form.cache == Type::F16 || cases.one_in(3))
          add(cases, form, phase, ", slices of one tensor", Source::slices);
      }
    }
  });
}

void attention_with_window(Catalog& cases) {
  for_each_phase_and_cache([&](Phase phase, AttentionForm form) {
    form.head_size = 64;
    form.sequences.push_back({700, phase == Phase::decode ? 1 : 140});
    for (const int window : {1, 7, 64, 100, 300, 4096}) {
      form.window = window;
      if (form.cache == Type::F16 || cases.one_in(5)) add(cases, form, phase);
    }
  });
}

void attention_in_both_directions(Catalog& cases) {
  for_each_phase_and_cache([&](Phase phase, AttentionForm form) {
    form.causal = false;
    form.rope_pairs = 0;
    if (phase == Phase::prefill) form.sequences.push_back({0, 300});
    for (const auto& [head_size, cache_heads] : {std::pair{32, 4}, {64, 4}, {128, 1}, {26, 2}}) {
      form.head_size = head_size;
      form.cache_heads = cache_heads;
      if (cases.one_in(3)) add(cases, form, phase);
    }
  });
}

void attention_over_many_pages(Catalog& cases) {
  for (const Type cache : kCommonCaches) {
    Mix crowd;
    for (int i = 0; i < 40; ++i) crowd.push_back({i * 37 % 150, 1});
    for (const auto& [phase, batch] : {std::pair{Phase::decode, Mix{{0, 1}}},
                                       {Phase::decode, {{1024, 1}}},
                                       {Phase::decode, {{9000, 1}, {3, 1}, {2047, 1}}},
                                       {Phase::decode, crowd},
                                       {Phase::prefill, {{0, 1}}},
                                       {Phase::prefill, {{0, 515}}},
                                       {Phase::prefill, {{2500, 77}}},
                                       {Phase::prefill, crowd}}) {
      const AttentionForm form{.sequences = batch, .cache = cache};
      const bool is_slow = cache == Type::F32 || (phase == Phase::prefill && form.tokens() > 40);
      if (!is_slow || cases.coverage.full) add(cases, form, phase);
    }
  }
}

void attention_of_several_decode_tokens_in_a_sequence(Catalog& cases) {
  for (const Type cache : kCommonCaches) {
    for (const Mix& batch : {Mix{{510, 4}}, kDrafts}) {
      const AttentionForm form{.sequences = batch, .cache = cache};
      add(cases, form, Phase::decode);
    }
  }
}

void attention_of_each_token_count(Catalog& cases) {
  for (const Type cache : {Type::F16, Type::Q8_0}) {
    for (const Batch batch : kBatches) {
      const Mix mix = batch.phase == Phase::decode ? Mix(batch.tokens, {70, 1}) : Mix{{70, batch.tokens}};
      add(cases, {.sequences = mix, .head_size = 64, .heads = 4, .cache_heads = 2, .cache = cache}, batch.phase);
    }
  }
}

void attention_of_each_pair_of_caches(Catalog& cases) {
  int turn = 0;
  for (const Type keys : kCacheTypes) {
    for (const Type values : kCacheTypes) {
      const int head_size = std::array{64, 128, 96, 256}[turn++ % 4];
      for (const Phase phase : kPhases) {
        add(cases,
            {.sequences = ragged(phase),
             .head_size = head_size,
             .heads = 4,
             .cache_heads = 2,
             .cache = keys,
             .head_norms = turn % 3 == 0,
             .value_cache = values},
            phase);
      }
    }
  }
}

void attention_with_sinks_and_caps(Catalog& cases) {
  const std::vector<AttentionForm> forms{
      {.head_size = 64, .heads = 8, .sinks = true},
      {.head_size = 64, .heads = 6, .cache_heads = 2, .window = 20, .sinks = true},
      {.heads = 2, .soft_cap = 3},
      {.head_size = 256, .heads = 2, .head_norms = true, .window = 100, .sinks = true, .soft_cap = 50},
      {.head_size = 192, .heads = 2, .cache_heads = 2, .rope_pairs = 32, .value_size = 128},
      {.head_size = 32, .heads = 2, .value_size = 96},
      {.head_size = 576, .heads = 5, .rope_pairs = 0, .value_size = 512, .values_in_keys = true},
  };
  for (AttentionForm form : forms) {
    for (const Type cache : {Type::F16, Type::F32, Type::Q8_0}) {
      for (const Phase phase : kPhases) {
        form.cache = cache;
        form.sequences = ragged(phase);
        if (phase == Phase::decode) form.sequences.push_back({1100, 2});
        if (cache == Type::F16 || cases.one_in(3)) add(cases, form, phase);
      }
    }
  }
}

// Eight tokens from `start` on, `rows` at a time. Each step has caches of its own, which hold all eight already.
void decode_eight_tokens(Case& c, int start, int rows) {
  constexpr int kTokens = 8;
  constexpr int64_t kHead = 128;
  const std::vector<int32_t> pages = counting(0, ceil_div(start + kTokens, kPageTokens));
  const Shape shape{kHead, kPageTokens, 1, std::ssize(pages)};
  const std::vector<float> key_data = c.noise(shape.elements());
  const std::vector<float> value_data = c.noise(shape.elements());
  const auto own_rows = [&](const std::vector<float>& all) {
    return c.floats({kHead, 1, kTokens}, {all.begin() + start * kHead, all.begin() + (start + kTokens) * kHead});
  };
  const Tensor q = c.random({kHead, 4, kTokens}, 2);
  const Tensor k = own_rows(key_data);
  const Tensor v = own_rows(value_data);
  for (int first = 0; first < kTokens; first += rows) {
    const Tensor keys = c.floats(shape, key_data, Type::F16);
    const Tensor values = c.floats(shape, value_data, Type::F16);
    const std::vector<int32_t> positions = counting(start + first, rows);  // and slots, since the pages are in order
    const Tensor slots = c.integers(positions);
    const Sequences<Tensor> batch{c.integers(positions), c.integers({0, rows}), c.integers({0}), c.integers(pages)};
    cache_append(keys, slice(k, 2, first, rows), slots);
    cache_append(values, slice(v, 2, first, rows), slots);
    const Tensor mixed = attention(slice(q, 2, first, rows), keys, values, batch, {0.1F, 0});
    for (int row = 0; row < rows; ++row) {
      c.check(fmt::format("token {}", first + row), cast(slice(mixed, 2, row, 1), Type::F32), kExact);
    }
  }
}

// Speculation rests on this.
void attention_gives_decode_tokens_the_bits_they_have_one_at_a_time(Catalog& cases) {
  for (const int start : {0, 60, 508, 2044}) {
    if (start > 1000 && !cases.coverage.full) continue;
    for (const int rows : {2, 8}) {
      const std::string name = fmt::format("{} rows from position {} have the bits of one at a time", rows, start);
      Recipe& recipe =
          cases.add("FLASH_ATTN_EXT", name, [=](Case& c) { decode_eight_tokens(c, start, rows); }, Phase::decode);
      // By default the batch decides among how many blocks a GPU divides a long sequence.
      recipe.role = recipe.judge = start > 1000 ? Role::deterministic : Role::tested;
      recipe.twin = [=](Case& c) { decode_eight_tokens(c, start, 1); };
    }
  }
}

// Sums of values overflow F16 here, and sums of weights stall in it.
void attention_with_equal_scores(Catalog& cases) {
  for_each_phase_and_cache([&](Phase phase, AttentionForm form) {
    form.sequences = {{1023, phase == Phase::decode ? 1 : 20}, {4200, 1}};
    form.cached_values_mean = 100;
    form.cached_values_spread = 0;
    add(cases, form, phase, ", q = 0, v = 100", Source::separate, 0);
  });
}

// Their exponentials overflow f32 unless the largest is taken away first.
void attention_with_large_scores(Catalog& cases) {
  for_each_phase_and_cache([&](Phase phase, const AttentionForm& form) {
    add(cases, form, phase, ", scores of 100", Source::separate, 40);
  });
}

// The cache is written by another step, or not at all.
void attention_as_plain_op(Catalog& cases) {
  for (const Type type : kCacheTypes) {
    for (const View& view : {kDense, kSliced, kPermuted}) {
      const int64_t size = is_quantized(type) || view.name == kDense.name ? 64 : 81;
      cases.add(
          "FLASH_ATTN_EXT", fmt::format("plain, {} {} cache, heads of {}", view, type, size),
          [=](Case& c) {
            const Tensor keys = c.random(type, {size, kPageTokens, 2, 4}, view);
            const Tensor values = c.random(type, keys.shape, view);
            const Sequences<Tensor> two{c.integers({150, 9}), c.integers({0, 1, 2}), c.integers({0, 3}),
                                        c.integers({2, 0, 3, 1})};
            const Sequences<Tensor> one{c.integers({149, 150}), c.integers({0, 2}), c.integers({0}), two.pages};
            const Tensor q = c.random(Type::F32, {size, 6, 2}, view);
            c.check("causal", attention(q, keys, values, two, {0.2F, 0}), tolerance_for(type));
            c.check("both ways", attention(q, keys, values, one, {0.2F, 0, false}), tolerance_for(type));
            c.check("window", c.redirect(attention(q, keys, values, two, {0.2F, 100}), view), tolerance_for(type));
          },
          kPhases[cases.below(2)]);
    }
  }
  for (const Batch batch : {Batch{Phase::decode, 1}, {Phase::prefill, 13}}) {
    cases.add(
        "FLASH_ATTN_EXT", "plain, permuted Q8_0 cache, heads of 256, 1025 keys, sinks and cap",
        [=](Case& c) {
          constexpr int kKeys = 1025;
          const Tensor keys = c.random(Type::Q8_0, {256, kPageTokens, 2, ceil_div(kKeys, kPageTokens)}, kSwapped);
          const Tensor values = c.random(Type::Q8_0, keys.shape, kSwapped);
          const Tensor q = c.random({256, 4, batch.tokens}, 2);
          const Sequences<Tensor> one{c.integers(counting(kKeys - batch.tokens, batch.tokens)),
                                      c.integers({0, batch.tokens}), c.integers({0}),
                                      c.integers(counting(0, keys.shape[3]))};
          c.check("output", attention(q, keys, values, one, {0.0625F, 0, true, 30}, c.random(4)), kIntegerTolerance);
        },
        batch.phase);
  }
}

}  // namespace

std::vector<Family> attention_families() {
  return {{"AttentionOfEachHeadSizeAndGroup", attention_of_each_head_size_and_group},
          {"AttentionOfRareShapes", attention_of_rare_shapes},
          {"AttentionWithEachRopeAndNorm", attention_with_each_rope_and_norm},
          {"AttentionWithWindow", attention_with_window},
          {"AttentionInBothDirections", attention_in_both_directions},
          {"AttentionOverManyPages", attention_over_many_pages},
          {"AttentionOfSeveralDecodeTokensInASequence", attention_of_several_decode_tokens_in_a_sequence},
          {"AttentionOfEachTokenCount", attention_of_each_token_count},
          {"AttentionOfEachPairOfCaches", attention_of_each_pair_of_caches},
          {"AttentionWithSinksAndCaps", attention_with_sinks_and_caps},
          {"AttentionGivesDecodeTokensTheBitsTheyHaveOneAtATime",
           attention_gives_decode_tokens_the_bits_they_have_one_at_a_time},
          {"AttentionWithEqualScores", attention_with_equal_scores},
          {"AttentionWithLargeScores", attention_with_large_scores},
          {"AttentionAsPlainOp", attention_as_plain_op}};
}

}  // namespace wayra::harness
