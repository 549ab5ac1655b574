// Fused steps in a row, as in a model, where each reads what the one before it has just written.

#include "ops/forms.h"

namespace wayra::harness {
namespace {

constexpr int64_t kWidth = 256;
constexpr int64_t kHidden = 512;

// Errors add up over the steps, and attention magnifies those of its scores.
constexpr double kChainSlack = 3;

struct Layers {
  Type type, wide_type;  // the second for v and the down projection
  bool gpt2_style;
  AttentionForm attention;

  double tolerance() const { return kChainSlack * std::max(tolerance_for(type), tolerance_for(attention.cache)); }

  std::string describe() const {
    return fmt::format("two {} layers of {} and {}, {}", gpt2_style ? "gpt2" : "llama", type, wide_type,
                       attention.describe());
  }

  Tensor attend(Case& c, const Tensor& x) const {
    const int64_t q = int64_t{attention.head_size} * attention.heads;
    const int64_t kv = int64_t{attention.head_size} * attention.cache_heads;
    std::vector<Tensor> parts;
    if (gpt2_style) {
      const Tensor all = LinearForm{{{type, q + 2 * kv}}, Prologue::centered, Epilogue::none, true}.apply(c, x)[0];
      parts = {slice(all, 0, 0, q), slice(all, 0, q, kv), slice(all, 0, q + kv, kv)};
    } else {
      parts = LinearForm{{{type, q}, {type, kv}, {wide_type, kv}}, Prologue::rms}.apply(c, x);
    }
    const Tensor mixed = reshape(attention.apply(c, parts[0], parts[1], parts[2], tolerance()), {q, x.shape[1]});
    return LinearForm{{{type, kWidth}}, Prologue::none, Epilogue::residual, gpt2_style}.apply(c, mixed, &x)[0];
  }

  Tensor feed_forward(Case& c, const Tensor& x) const {
    const LinearForm up = gpt2_style
                              ? LinearForm{{{type, kHidden}}, Prologue::centered, Epilogue::gelu, true}
                              : LinearForm{{{type, kHidden}, {type, kHidden}}, Prologue::rms, Epilogue::gated_silu};
    const LinearForm down{{{wide_type, kWidth}}, Prologue::none, Epilogue::residual, gpt2_style};
    return down.apply(c, up.apply(c, x)[0], &x)[0];
  }

  void operator()(Case& c) const {
    // Small, so that the layers' own results are most of the sum.
    Tensor x = c.random({kWidth, attention.tokens()}, 0.3F);
    for (int layer = 0; layer < 2; ++layer) x = feed_forward(c, attend(c, x));
    c.check("logits", LinearForm{{{wide_type, 333}}, Prologue::rms}.apply(c, x)[0], tolerance());
  }
};

void for_each_model(const std::function<void(Phase, const Layers&)>& visit) {
  using Mix = std::vector<AttentionForm::Sequence>;
  for (const auto& [phase, batch] : {std::pair{Phase::decode, Mix{{130, 1}}},
                                     {Phase::decode, {{70, 1}, {0, 1}, {300, 1}}},
                                     {Phase::decode, {{60, 6}, {9, 2}}},
                                     {Phase::prefill, {{0, 75}, {100, 6}}}}) {
    const AttentionForm half{.sequences = batch, .head_size = 64, .heads = 4, .cache_heads = 2};
    AttentionForm full = half;
    full.cache = Type::F32;
    const AttentionForm qwen{.sequences = batch, .heads = 4, .pairing = op::Rope::Pairing::halves, .head_norms = true};
    const AttentionForm gpt2{.sequences = batch, .head_size = 64, .heads = 4, .cache_heads = 4, .rope_pairs = 0};
    visit(phase, {Type::F32, Type::F32, false, full});
    visit(phase, {Type::Q4_K, Type::Q6_K, false, half});
    visit(phase, {Type::Q5_1, Type::F16, false, full});
    visit(phase, {Type::BF16, Type::BF16, false, qwen});
    visit(phase, {Type::Q4_0, Type::Q8_0, false, qwen});
    visit(phase, {Type::F16, Type::F16, true, gpt2});
    visit(phase, {Type::Q8_0, Type::Q5_K, true, gpt2});
  }
}

void layers(Catalog& cases) {
  for_each_model([&](Phase phase, const Layers& model) {
    if (cases.one_in(2)) cases.add("GRAPH", model.describe(), model, phase);
  });
}

void same_bits_without_pdl_and_on_one_thread(Catalog& cases) {
  for_each_model([&](Phase phase, const Layers& model) {
    if (cases.one_in(5))
      cases.add("GRAPH", "same bits without PDL, " + model.describe(), model, phase).judge = Role::serial;
  });
}

void same_bits_in_any_batch_when_deterministic(Catalog& cases) {
  for (const Type type : {Type::F32, Type::BF16, Type::Q8_0, Type::Q4_K}) {
    const auto last_row_among = [type](int64_t rows) {
      return [=](Case& c) {
        const Tensor x = slice(c.random({1024, 150}), 1, 150 - rows, rows);
        const Tensor y = LinearForm{{{type, 96}, {type, 96}}, Prologue::rms, Epilogue::gated_silu}.apply(c, x)[0];
        c.check("last row", cast(slice(y, 1, rows - 1, 1), Type::F32), kExact);
      };
    };
    for (const Phase phase : kPhases) {
      for (const int rows : {3, 20, 150}) {
        if (!cases.one_in(5)) continue;
        const std::string name = fmt::format("same bits for a {} row among {} as alone", type, rows);
        Recipe& recipe = cases.add("MUL_MAT", name, last_row_among(rows), phase);
        recipe.role = recipe.judge = Role::deterministic;
        recipe.twin = last_row_among(1);
      }
    }
  }
}

void build_random_graph(Case& c, uint32_t seed) {
  constexpr int64_t kSize = 64;
  c.seed(seed);
  std::vector<Tensor> made{c.random({kSize, 1 + seed % 3})};
  const auto recent = [&] { return made[made.size() - 1 - c.below(std::min<uint32_t>(made.size(), 3))]; };
  for (int i = 0; i < 14; ++i) {
    const Tensor a = recent();
    const Tensor b = recent();
    const uint32_t choice = c.below(13);
    if (choice < 4) made.push_back(matmul(c.weight(Type::F32, kSize, kSize), a));
    if (choice == 4) made.push_back(a + c.random(kSize));
    if (choice == 5) made.push_back(a + b);
    if (choice == 6) made.push_back(silu(a) * b);
    if (choice == 7) made.push_back(gelu(a));
    if (choice == 8 || choice == 9) made.push_back((choice == 8 ? rms_norm : norm)(a, 1e-5F) * c.random(kSize));
    if (choice == 10) made.push_back(sigmoid(a) * b);
    if (choice == 11) made.push_back(a - c.random(kSize));
    if (choice == 12) made.push_back(concat(slice(b, 0, 20, kSize - 20), slice(a, 0, 0, 20), 0));
    if (i == 13 || c.below(8) == 0) c.check(fmt::format("value {}", i), made.back(), 10 * kF32Tolerance);
  }
}

// The reference fuses nothing, so this also checks that the planner's fusions keep a graph's meaning.
void random_graphs(Catalog& cases) {
  for (int i = 0; i < (cases.coverage.full ? 150 : 40); ++i) {
    const uint32_t seed = cases.below(UINT32_MAX);
    cases.add(
        "GRAPH", fmt::format("random graph {}", seed), [=](Case& c) { build_random_graph(c, seed); }, kPhases[i % 2]);
  }
}

}  // namespace

std::vector<Family> layer_families() {
  return {{"Layers", layers},
          {"SameBitsWithoutPdlAndOnOneThread", same_bits_without_pdl_and_on_one_thread},
          {"SameBitsInAnyBatchWhenDeterministic", same_bits_in_any_batch_when_deterministic},
          {"RandomGraphs", random_graphs}};
}

}  // namespace wayra::harness
