// Gemma 2: a window on every other layer, and soft caps on the scores and the logits.

#include "models/families/gemma.h"

namespace wayra {
namespace {

constexpr int kWindowPeriod = 2;
constexpr int kBlocksOf27B = 46;

layer::Decoder assemble(Parts& parts) {
  const AttentionForm form{
      .rope = parts.rope(op::Rope::Pairing::halves), .window_period = kWindowPeriod, .default_window = 4096};
  const float score_cap = gemma::soft_cap(parts.settings(), "attn_logit_softcapping", 50);
  const auto block = [&](int i) {
    layer::Block made = gemma::block(parts, i, form, kBlocksOf27B);
    std::get<layer::Attention>(made.mixer).op.soft_cap = score_cap;
    return made;
  };
  return gemma::decoder(parts, block, 30);
}

void convert(Checkpoint& checkpoint) {
  checkpoint.assume(
      R"({"max_position_embeddings": 8192, "attn_logit_softcapping": 50, "final_logit_softcapping": 30})");
  const Config& config = checkpoint.config();
  gemma::convert(checkpoint);
  gemma::convert_scores_and_norms(checkpoint, kBlocksOf27B);
  convert_rope(checkpoint, {rope_parameters(config), head_size_of(config)});
  convert_windows(checkpoint, kWindowPeriod);
  checkpoint.set("attn_logit_softcapping", config.number("attn_logit_softcapping", 0));
}

}  // namespace

extern const Family kGemma2{"gemma2", {"gemma2"}, assemble, convert};

}  // namespace wayra
