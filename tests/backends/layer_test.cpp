// Fused steps in a row, as in a model, where each reads what the one before it has just written.

#include "backends/backend_test.h"
#include "backends/forms.h"
#include "device/registry.h"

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
  using Batch = std::vector<AttentionForm::Sequence>;
  for (const auto& [phase, batch] : {std::pair{Phase::decode, Batch{{130, 1}}},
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

Outcome exact(Outcome outcome) {
  for (Result& result : outcome.results) result.tolerance = kExact;
  return outcome;
}

TEST_P(Backends, Layers) {
  for_each_model([&](Phase phase, const Layers& layers) { compare_fused(layers.describe(), phase, layers); });
}

TEST_P(Backends, SameBitsWithoutPdlAndOnOneThread) {
  DeviceOptions options = GetParam().options;
  options.pdl = false;
  options.threads = 1;
  const auto serial = open_device(GetParam().device, options);
  for_each_model([&](Phase phase, const Layers& layers) {
    expect_alike(layers.describe(), run_on(*device_, phase, layers), exact(run_on(*serial, phase, layers)));
  });
}

TEST_P(Backends, SameBitsInAnyBatchWhenDeterministic) {
  DeviceOptions options = GetParam().options;
  options.deterministic = true;
  const auto device = open_device(GetParam().device, options);
  for (const Type type : {Type::F32, Type::BF16, Type::Q8_0, Type::Q4_K}) {
    for (const Phase phase : kPhases) {
      const auto last_row_among = [&](int64_t rows) {
        return run_on(*device, phase, [&](Case& c) {
          const Tensor x = slice(c.random({1024, 150}), 1, 150 - rows, rows);
          const Tensor y = LinearForm{{{type, 96}, {type, 96}}, Prologue::rms, Epilogue::gated_silu}.apply(c, x)[0];
          c.check("last row", cast(slice(y, 1, rows - 1, 1), Type::F32), kExact);
        });
      };
      const Outcome alone = last_row_among(1);
      for (const int rows : {3, 20, 150}) {
        const char* name = phase == Phase::decode ? "decode" : "prefill";
        expect_alike(fmt::format("{} {}, a row among {} against itself alone", type, name, rows), last_row_among(rows),
                     alone);
      }
    }
  }
}

}  // namespace
}  // namespace wayra::harness
