#include <numeric>

#include "backends/backend_test.h"
#include "backends/forms.h"
#include "base/portable.h"

namespace wayra::harness {
namespace {

using Batch = std::vector<AttentionForm::Sequence>;
using Pairing = op::Rope::Pairing;

constexpr std::array kCacheTypes{Type::F16, Type::F32};

// Ends fall before, on and after the edges of pages.
const Batch kRaggedDecode{{0, 1}, {63, 1}, {64, 1}, {200, 1}, {5, 1}};
const Batch kDrafts{{0, 8}, {61, 5}, {9, 1}, {1021, 8}, {300, 64}};
const Batch kRaggedPrefill{{0, 70}, {130, 1}, {59, 5}, {64, 19}, {0, 1}};

const Batch& ragged(Phase phase) { return phase == Phase::decode ? kRaggedDecode : kRaggedPrefill; }

// One step of F16's rounding, where f32 results a bit apart fall on either side of a tie.
double cache_tolerance(Type type) { return type == Type::F16 ? 1e-3 : kF32Tolerance; }

enum class Source : uint8_t { separate, slices };

// Queries are long enough that a few keys take most of the weight, so that a lost or doubled key shows.
auto on_random_heads(const AttentionForm& form, Source source = Source::separate, float query_scale = 2) {
  return [=](Case& c) {
    const int64_t q_width = int64_t{form.head_size} * form.heads;
    const int64_t kv_width = int64_t{form.head_size} * form.cache_heads;
    std::array<Tensor, 3> qkv;
    if (source == Source::slices) {
      const Tensor all = c.random({q_width + 2 * kv_width, form.tokens()}, 1.4F);
      qkv = {slice(all, 0, 0, q_width), slice(all, 0, q_width, kv_width), slice(all, 0, q_width + kv_width, kv_width)};
    } else {
      qkv = {c.random({q_width, form.tokens()}, query_scale), c.random({kv_width, form.tokens()}),
             c.random({kv_width, form.tokens()}, form.cached_values_spread, form.cached_values_mean)};
    }
    const Tensor mixed = form.apply(c, qkv[0], qkv[1], qkv[2], cache_tolerance(form.cache));
    c.check("output", mixed, tolerance_for(form.cache) * std::max(1.0F, query_scale / 4));
  };
}

// Visits both phases and both cache types, with the phase's ragged batch.
void for_each_setting(const std::function<void(Phase, AttentionForm)>& visit) {
  for (const Phase phase : kPhases) {
    for (const Type cache : kCacheTypes) visit(phase, {.sequences = ragged(phase), .cache = cache});
  }
}

TEST_P(Backends, AttentionOfEachHeadSizeAndGroup) {
  for_each_setting([&](Phase phase, AttentionForm form) {
    for (const int head_size : {64, 80, 128}) {
      for (const int group : {1, 3, 4, 7, 8}) {
        form.head_size = head_size;
        form.cache_heads = group < 7 ? 2 : 1;
        form.heads = group * form.cache_heads;
        form.pairing = group % 2 == 0 ? Pairing::adjacent : Pairing::halves;
        compare_fused(form.describe(), phase, on_random_heads(form));
      }
    }
  });
}

TEST_P(Backends, AttentionOfRareShapes) {
  for_each_setting([&](Phase phase, AttentionForm form) {
    for (const auto& [head_size, heads] : {std::pair{256, 2}, {96, 2}, {32, 2}, {10, 3}, {64, 16}, {64, 19}}) {
      form.head_size = head_size;
      form.heads = heads;
      compare_fused(form.describe(), phase, on_random_heads(form));
    }
  });
}

TEST_P(Backends, AttentionWithEachRopeAndNorm) {
  for_each_setting([&](Phase phase, AttentionForm form) {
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
        compare_fused(form.describe() + ", slices of one tensor", phase, on_random_heads(form, Source::slices));
      }
    }
  });
}

TEST_P(Backends, AttentionWithWindow) {
  for_each_setting([&](Phase phase, AttentionForm form) {
    form.head_size = 64;
    form.sequences.push_back({700, phase == Phase::decode ? 1 : 140});
    for (const int window : {1, 7, 64, 100, 300, 4096}) {
      form.window = window;
      compare_fused(form.describe(), phase, on_random_heads(form));
    }
  });
}

TEST_P(Backends, AttentionInBothDirections) {
  for_each_setting([&](Phase phase, AttentionForm form) {
    form.causal = false;
    form.rope_pairs = 0;
    if (phase == Phase::prefill) form.sequences.push_back({0, 300});
    for (const auto& [head_size, cache_heads] : {std::pair{32, 4}, {64, 4}, {128, 1}, {26, 2}}) {
      form.head_size = head_size;
      form.cache_heads = cache_heads;
      compare_fused(form.describe(), phase, on_random_heads(form));
    }
  });
}

TEST_P(Backends, AttentionOverManyPages) {
  for (const Type cache : kCacheTypes) {
    Batch crowd;
    for (int i = 0; i < 40; ++i) crowd.push_back({i * 37 % 150, 1});
    for (const auto& [phase, batch] : {std::pair{Phase::decode, Batch{{0, 1}}},
                                       {Phase::decode, {{1024, 1}}},
                                       {Phase::decode, {{9000, 1}, {3, 1}, {2047, 1}}},
                                       {Phase::decode, crowd},
                                       {Phase::prefill, {{0, 1}}},
                                       {Phase::prefill, {{0, 515}}},
                                       {Phase::prefill, {{2500, 77}}},
                                       {Phase::prefill, crowd}}) {
      const AttentionForm form{.sequences = batch, .cache = cache};
      compare_fused(form.describe(), phase, on_random_heads(form));
    }
  }
}

TEST_P(Backends, AttentionOfSeveralDecodeTokensInASequence) {
  for (const Type cache : kCacheTypes) {
    for (const Batch& batch : {Batch{{510, 4}}, kDrafts}) {
      const AttentionForm form{.sequences = batch, .cache = cache};
      compare_fused(form.describe(), Phase::decode, on_random_heads(form));
    }
  }
}

// Eight tokens from `start` on, `rows` at a time. Each step has caches of its own, which hold all eight already.
void decode_eight_tokens(Case& c, int start, int rows) {
  constexpr int kTokens = 8;
  constexpr int64_t kHead = 128;
  std::vector<int32_t> pages(ceil_div(start + kTokens, kPageTokens));
  std::iota(pages.begin(), pages.end(), 0);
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
    std::vector<int32_t> positions(rows);  // and slots, since the pages are in order
    std::iota(positions.begin(), positions.end(), start + first);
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
TEST_P(Backends, AttentionGivesDecodeTokensTheBitsTheyHaveOneAtATime) {
  for (const int start : {0, 60, 508, 2044}) {
    const auto in_steps_of = [&](int rows) {
      return run_on(*device_, Phase::decode, [&](Case& c) { decode_eight_tokens(c, start, rows); });
    };
    const Outcome single = in_steps_of(1);
    for (const int rows : {2, 8}) {
      expect_alike(fmt::format("{} rows from position {}", rows, start), in_steps_of(rows), single);
    }
  }
}

// Sums of values overflow F16 here, and sums of weights stall in it.
TEST_P(Backends, AttentionWithEqualScores) {
  for_each_setting([&](Phase phase, AttentionForm form) {
    form.sequences = {{1023, phase == Phase::decode ? 1 : 20}, {4200, 1}};
    form.cached_values_mean = 100;
    form.cached_values_spread = 0;
    compare_fused(form.describe() + ", q = 0, v = 100", phase, on_random_heads(form, Source::separate, 0));
  });
}

// Their exponentials overflow f32 unless the largest is taken away first.
TEST_P(Backends, AttentionWithLargeScores) {
  for_each_setting([&](Phase phase, const AttentionForm& form) {
    compare_fused(form.describe() + ", scores of 100", phase, on_random_heads(form, Source::separate, 40));
  });
}

// The cache is written by another step, or not at all.
TEST_P(Backends, AttentionAsPlainOp) {
  for (const Type type : kCacheTypes) {
    for (const Phase phase : kPhases) {
      for (const int64_t head_size : {64, 80}) {
        compare(fmt::format("plain attention, {} cache, permuted heads of {}", type, head_size), phase, [&](Case& c) {
          const Shape shape{head_size, kPageTokens, 2, 4};
          const Tensor keys = c.floats(shape, c.noise(shape.elements()), type);
          const Tensor values = c.floats(shape, c.noise(shape.elements()), type);
          const Sequences<Tensor> batch{c.integers({150, 9}), c.integers({0, 1, 2}), c.integers({0, 3}),
                                        c.integers({2, 0, 3, 1})};
          const Tensor dense = c.random({head_size, 6, 2});
          const Tensor permuted = permute(c.random({2, head_size, 6}), {1, 2, 0, 3});
          c.check("dense", attention(dense, keys, values, batch, {0.2F, 0}), tolerance_for(type));
          const Sequences<Tensor> one{c.integers({149, 150}), c.integers({0, 2}), c.integers({0}), batch.pages};
          c.check("both ways", attention(dense, keys, values, one, {0.2F, 0, false}), tolerance_for(type));
          c.check("permuted", attention(permuted, keys, values, batch, {0.2F, 100}), tolerance_for(type));
        });
      }
    }
  }
}

}  // namespace
}  // namespace wayra::harness
