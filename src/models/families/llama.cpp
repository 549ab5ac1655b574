// Llama 2 and 3, Mistral and SmolLM: RMS norms, grouped-query attention with RoPE, and SwiGLU. Mixtral adds experts.

#include "models/experts.h"
#include "models/family.h"

namespace wayra {
namespace {

constexpr Checkpoint::Rename kNames[] = {
    {"layers.#.block_sparse_moe.gate", "blk.#.ffn_gate_inp"},
    {"layers.#.block_sparse_moe.experts.w1", "blk.#.ffn_gate_exps"},
    {"layers.#.block_sparse_moe.experts.w2", "blk.#.ffn_down_exps"},
    {"layers.#.block_sparse_moe.experts.w3", "blk.#.ffn_up_exps"},
};

layer::Decoder assemble(Parts& parts) {
  return assemble_llama(parts, {.rope = parts.rope(op::Rope::Pairing::adjacent)});
}

void convert(Checkpoint& checkpoint) {
  const bool mixtral = checkpoint.config().is_text("model_type", "mixtral");
  if (mixtral) checkpoint.assume(R"({"rope_theta": 1e6, "rms_norm_eps": 1e-5})");
  convert_llama(checkpoint);
  if (mixtral) convert_experts(checkpoint, "intermediate_size");
}

}  // namespace

layer::Decoder assemble_llama(Parts& parts, const AttentionForm& attention, double logit_factor) {
  const auto block = [&](int i) -> layer::Block {
    return {.mixer_norm = parts.rms_norm(Parts::name(i, "attn_norm")),
            .mixer = parts.attention(i, attention),
            .feed_forward = read_feed_forward(parts, i, parts.rms_norm(Parts::name(i, "ffn_norm")))};
  };
  return parts.decoder(block, logit_factor);
}

void convert_llama(Checkpoint& checkpoint, double yarn_damping) {
  const Config& config = checkpoint.config();
  require_silu(config);
  convert_decoder(checkpoint, kNames);
  convert_rope(
      checkpoint,
      {.parameters = rope_parameters(config), .head_size = head_size_of(config), .yarn_damping = yarn_damping});
  checkpoint.set("vocab_size", config.count("vocab_size"));
  checkpoint.interleave_head_halves("blk.#.attn_q", head_size_of(config));
  checkpoint.interleave_head_halves("blk.#.attn_k", head_size_of(config));

  const std::string type = config.text("model_type", "mistral");
  if (type == "llama" || type == "granite") return;
  if (type == "mistral") checkpoint.assume(R"({"sliding_window": 4096})");
  if (config.has("layer_types")) config.refuse("layer_types");
  if (config.has("sliding_window")) checkpoint.set("attention.sliding_window", config.count("sliding_window"));
}

extern const Family kLlama{"llama", {"llama", "mistral", "mixtral"}, assemble, convert};

}  // namespace wayra
