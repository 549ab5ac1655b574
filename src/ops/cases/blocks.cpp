// The blocks of the later families, whose many small ops a device may take into its steps as extras.

#include "ops/forms.h"

namespace wayra::harness {
namespace {

constexpr Type kType = Type::Q8_0;
constexpr int64_t kWidth = 256;
constexpr float kEpsilon = 1e-6F;

double block_tolerance() { return 4 * tolerance_for(kType); }

Tensor project(Case& c, const Tensor& x, int64_t n, Type type = kType) {
  return matmul(c.weight(type, x.shape[0], n), x);
}
Tensor normed(Case& c, const Tensor& x) { return rms_norm(x, kEpsilon) * c.random(x.shape[0], 0.2F, 1); }

void row_chains(Catalog& cases) {
  using Chain = Tensor (*)(Case& c, const Tensor& x);
  const std::array<std::pair<const char*, Chain>, 4> chains{{
      {"norm and sum", [](Case& c, const Tensor& x) { return c.random(x.shape) + normed(c, x); }},
      {"two norms and a scale",
       [](Case& c, const Tensor& x) {
         const Tensor sum = normed(c, x) + c.random(x.shape);
         const Tensor y = normed(c, sum);
         return scale(c.random(x.shape) + y, 0.7F, 0.1F);
       }},
      {"a gate for each row",
       [](Case& c, const Tensor& x) {
         const Tensor y = silu(x) * c.random(x.shape);
         return y * sigmoid(c.random({1, x.shape[1]}, 5));
       }},
      {"a sliced gate",
       [](Case& c, const Tensor& x) {
         return gelu(sigmoid(slice(c.random({2 * x.shape[0], x.shape[1]}), 0, x.shape[0], x.shape[0])) * x);
       }},
  }};
  for (const auto& [name, chain] : chains) {
    for (const Shape& shape : {Shape{4, 3}, {260, 1}, {2816, 2}, {4100, 1}, {516, 70}}) {
      const Build build = [shape, apply = chain](Case& c) {
        c.check("result", apply(c, c.random(shape)), kF32Tolerance);
      };
      cases.add("GRAPH", fmt::format("{}, {}", name, shape), build, Phase::decode);
    }
  }
}

using Batches = std::array<std::pair<Phase, std::vector<AttentionForm::Sequence>>, 4>;

Batches ragged_batches() {
  return {{{Phase::decode, {{130, 1}}},
           {Phase::decode, {{70, 1}, {0, 1}, {300, 1}}},
           {Phase::decode, {{60, 6}, {9, 5}}},
           {Phase::prefill, {{0, 70}, {100, 6}}}}};
}

// Twice, so that each hand-off between steps also comes in the middle of a program.
void add_blocks(Catalog& cases, const std::string& name, Phase phase, int64_t tokens,
                const std::function<Tensor(Case&, const Tensor&)>& block) {
  const Build build = [=](Case& c) {
    const Tensor x = block(c, block(c, c.random({kWidth, tokens}, 0.3F)));
    c.check("logits", project(c, normed(c, x), 48), block_tolerance());
  };
  cases.add("GRAPH", fmt::format("{}, {} tokens", name, tokens), build, phase);
}

Tensor attention_block(Case& c, const Tensor& x, const AttentionForm& form, bool gated) {
  const int64_t queries = int64_t{form.head_size} * form.heads;
  const Tensor input = normed(c, x);
  const Tensor q = project(c, input, gated ? 2 * queries : queries);
  const Tensor k = project(c, input, int64_t{form.head_size} * form.cache_heads);
  const Tensor v = project(c, input, form.value_length() * form.cache_heads);
  const Tensor heads = form.apply(c, slice(q, 0, 0, queries), k, v, block_tolerance());
  Tensor mixed = reshape(heads, {heads.shape[0] * form.heads, x.shape[1]});
  if (gated) mixed = mixed * sigmoid(slice(q, 0, queries, queries));
  return x + scale(normed(c, project(c, mixed, kWidth)), 0.3F);
}

void attention_blocks(Catalog& cases) {
  constexpr auto kHalves = op::Rope::Pairing::halves;
  const std::vector<AttentionForm> forms{
      {.head_size = 256, .heads = 2, .pairing = kHalves, .head_norms = true, .value_norm = true},
      {.head_size = 64, .heads = 4, .cache_heads = 2, .head_norms = true, .value_norm = true, .borrower = true},
      {.head_size = 576, .heads = 9, .rope_pairs = 32, .value_size = 512, .values_in_keys = true, .latent = true},
      {.head_size = 48, .rope_pairs = 8, .pairing = kHalves, .value_size = 32, .values_in_keys = true, .latent = true}};
  for (AttentionForm form : forms) {
    for (const auto& [phase, batch] : ragged_batches()) {
      form.sequences = batch;
      add_blocks(cases, form.describe(), phase, form.tokens(),
                 [form](Case& c, const Tensor& x) { return attention_block(c, x, form, form.head_size == 256); });
    }
  }
}

// Its sum with `x`. With `gated`, the products of one step differ in type and in width.
Tensor shared_expert(Case& c, const Tensor& x, bool gated) {
  const Tensor input = normed(c, x);
  const std::optional<Tensor> share = gated ? std::optional(project(c, input, 1, Type::F32)) : std::nullopt;
  const Tensor gate = project(c, input, kWidth);
  const Tensor up = project(c, input, kWidth);
  Tensor hidden = silu(gate) * up;
  if (share) hidden = hidden * sigmoid(*share);
  return x + project(c, hidden, kWidth);
}

// One layer, since an error in its input could change the next one's choice.
void expert_blocks(Catalog& cases) {
  using enum ExpertsForm::Routing;
  for (const ExpertsForm::Routing routing : {router, among_all, rescaled}) {
    for (const int tokens : {1, 3, 20}) {
      const ExpertsForm form{
          .up = kType, .down = kType, .experts = 40, .used = 3, .routing = routing, .residual = false};
      const Build build = [=](Case& c) {
        const Tensor x = c.random({kWidth, tokens}, 0.05F);
        const Tensor sum = shared_expert(c, x, form.routing == router);
        c.check("logits", project(c, normed(c, sum + form.apply(c, x)), 48), block_tolerance());
      };
      cases.add("GRAPH", fmt::format("{} and a shared one, {} tokens", form.describe(), tokens), build, Phase::decode);
    }
  }
}

void delta_net_blocks(Catalog& cases) {
  const DeltaNetForm form{128, 128, 1, 2, false};
  for (const RecurrenceForm& batch : {RecurrenceForm{{1}}, {{1, 1, 1}}, {{4, 2}, RecurrenceForm::Saving::every_row}}) {
    const Build build = [=](Case& c) {
      // A product before it would take the states outside their tolerance.
      const Tensor x = c.random({form.input_width(), batch.tokens()});
      const Tensor y = form.apply(c, scale(x, 0.5F), batch);
      c.check("result", project(c, reshape(y, {form.value_size * form.heads, batch.tokens()}), 48), block_tolerance());
    };
    cases.add("GRAPH", fmt::format("a delta net between steps, {}", batch.describe()), build, Phase::decode);
  }
}

}  // namespace

std::vector<Family> block_families() {
  return {{"RowChains", row_chains},
          {"AttentionBlocks", attention_blocks},
          {"ExpertBlocks", expert_blocks},
          {"DeltaNetBlocks", delta_net_blocks}};
}

}  // namespace wayra::harness
