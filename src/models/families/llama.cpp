// Llama 2 and 3, Mistral and SmolLM: RMS norms, grouped-query attention with RoPE, and SwiGLU.

#include "base/error.h"
#include "models/family.h"

namespace wayra {
namespace {

constexpr Checkpoint::Rename kNames[] = {
    {"embed_tokens", "token_embd"},
    {"layers.#.input_layernorm", "blk.#.attn_norm"},
    {"layers.#.self_attn.q_proj", "blk.#.attn_q"},
    {"layers.#.self_attn.k_proj", "blk.#.attn_k"},
    {"layers.#.self_attn.v_proj", "blk.#.attn_v"},
    {"layers.#.self_attn.q_norm", "blk.#.attn_q_norm"},
    {"layers.#.self_attn.k_norm", "blk.#.attn_k_norm"},
    {"layers.#.self_attn.o_proj", "blk.#.attn_output"},
    {"layers.#.self_attn.rotary_emb.inv_freq", ""},
    {"layers.#.post_attention_layernorm", "blk.#.ffn_norm"},
    {"layers.#.mlp.gate_proj", "blk.#.ffn_gate"},
    {"layers.#.mlp.up_proj", "blk.#.ffn_up"},
    {"layers.#.mlp.down_proj", "blk.#.ffn_down"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
};

uint32_t head_size_of(const Config& config) {
  const uint32_t head_size =
      config.count("head_dim", config.count("hidden_size") / config.count("num_attention_heads"));
  require(head_size <= kMaxHeadSize, "config.json gives heads of size {}; the most is {}", head_size, kMaxHeadSize);
  return head_size;
}

layer::Decoder assemble(Parts& parts) { return assemble_llama(parts, op::Rope::Pairing::adjacent); }

void convert(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  convert_llama_style(checkpoint);
  checkpoint.set("vocab_size", config.count("vocab_size"));
  checkpoint.set("rope.dimension_count", head_size_of(config));
  checkpoint.interleave_head_halves("blk.#.attn_q", head_size_of(config));
  checkpoint.interleave_head_halves("blk.#.attn_k", head_size_of(config));
  if (config.text("model_type") == "mistral") {
    if (config.has("layer_types")) config.refuse("layer_types");
    if (!config.is_null("sliding_window"))
      checkpoint.set("attention.sliding_window", config.count("sliding_window", 4096));
  }
}

}  // namespace

layer::Decoder assemble_llama(Parts& parts, op::Rope::Pairing pairing) {
  layer::Decoder model{.token_embedding = parts.token_embedding()};
  const layer::Rope rope = parts.rope(pairing);
  for (int i = 0; i < parts.blocks(); ++i) {
    model.blocks.push_back({
        .attention_norm = parts.rms_norm(Parts::name(i, "attn_norm")),
        .attention = parts.attention(i, rope, Bias::if_present),
        .feed_forward_norm = parts.rms_norm(Parts::name(i, "ffn_norm")),
        .feed_forward = parts.swiglu(i),
    });
  }
  model.output_norm = parts.rms_norm("output_norm");
  model.output = parts.output(model.token_embedding);
  return model;
}

void convert_llama_style(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  const std::string activation = config.text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.refuse("hidden_act");
  const uint32_t context = config.count("max_position_embeddings", 2048);
  const uint32_t heads = config.count("num_attention_heads");
  checkpoint.set("block_count", config.count("num_hidden_layers"));
  checkpoint.set("context_length", context);
  checkpoint.set("embedding_length", config.count("hidden_size"));
  checkpoint.set("feed_forward_length", config.count("intermediate_size"));
  checkpoint.set("attention.head_count", heads);
  checkpoint.set("attention.head_count_kv", config.count("num_key_value_heads", heads));
  checkpoint.set("attention.key_length", head_size_of(config));
  checkpoint.set("attention.value_length", head_size_of(config));
  checkpoint.set("attention.layer_norm_rms_epsilon", config.number("rms_norm_eps", 1e-6));
  checkpoint.rename_tensors("model.", kNames);
  checkpoint.tie_output(false);
  checkpoint.convert_rope(head_size_of(config), context);
}

extern const Family kLlama{"llama", {"llama", "mistral"}, assemble, convert};

}  // namespace wayra
