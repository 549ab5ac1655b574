// Phi-3 and Phi-4: Llama with joined projections, RoPE on the halves of part of a head, and LongRoPE.

#include "models/family.h"

namespace wayra {
namespace {

layer::FeedForward joined_mlp(Parts& parts, int block) {
  const int64_t hidden = parts.settings().layer_count("feed_forward_length", block);
  const auto halves = parts.split_projection(Parts::name(block, "ffn_up"), {parts.width(), 2 * hidden},
                                             {{{0, hidden}}, {{hidden, hidden}}});
  return {silu, halves[0], halves[1], parts.projection(Parts::name(block, "ffn_down"), {hidden, parts.width()})};
}

layer::Decoder assemble(Parts& parts) {
  const AttentionForm attention{.rope = parts.rope(op::Rope::Pairing::halves)};
  return parts.decoder([&](int i) -> layer::Block {
    return {.mixer_norm = parts.rms_norm(Parts::name(i, "attn_norm")),
            .mixer = parts.attention(i, attention),
            .feed_forward = layer::residual(parts.rms_norm(Parts::name(i, "ffn_norm")), joined_mlp(parts, i))};
  });
}

constexpr Checkpoint::Rename kNames[] = {
    {"layers.#.self_attn.qkv_proj", "blk.#.attn_qkv"},
    {"layers.#.mlp.gate_up_proj", "blk.#.ffn_up"},
};

void convert(Checkpoint& checkpoint) {
  checkpoint.assume(
      R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5})");
  const Config& config = checkpoint.config();
  require_silu(config);
  convert_decoder(checkpoint, kNames);
  convert_rope(checkpoint, {rope_parameters(config), head_size_of(config), true});
  checkpoint.set("attention.sliding_window", config.natural("sliding_window", 0));
}

}  // namespace

extern const Family kPhi3{"phi3", {"phi3"}, assemble, convert};

}  // namespace wayra
