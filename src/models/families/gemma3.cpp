// Gemma 3: norms on the heads of q and k, and five windowed layers, with a RoPE of their own, for each full one.

#include "models/families/gemma.h"

namespace wayra {
namespace {

constexpr int kWindowPeriod = 6;
constexpr int kBlocksOf27B = 62;

layer::Decoder assemble(Parts& parts) {
  constexpr auto kPairing = op::Rope::Pairing::halves;
  const AttentionForm full{.rope = parts.rope(kPairing), .head_norms = true, .window_period = kWindowPeriod};
  AttentionForm windowed = full;
  windowed.rope = parts.rope(kPairing, read_window_rope_table(parts.settings(), parts.head_size()));
  return gemma::decoder(
      parts, [&](int i) { return gemma::block(parts, i, parts.window(i, full) > 0 ? windowed : full, kBlocksOf27B); });
}

void convert(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  if (config.has("attn_logit_softcapping")) config.refuse("attn_logit_softcapping");
  gemma::convert(checkpoint);
  gemma::convert_scores_and_norms(checkpoint, kBlocksOf27B);
  gemma::convert_ropes(checkpoint, head_size_of(config));
  convert_windows(checkpoint, kWindowPeriod);
}

}  // namespace

extern const Family kGemma3{"gemma3", {"gemma3", "gemma3_text"}, assemble, convert};

}  // namespace wayra
