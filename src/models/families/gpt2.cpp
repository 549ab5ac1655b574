// GPT-2: learned positions, layer norms, biases everywhere, and a GELU between two projections.

#include "models/family.h"

namespace wayra {
namespace {

layer::Decoder assemble(Parts& parts) {
  layer::Decoder model{.token_embedding = parts.token_embedding(), .position_embedding = parts.position_embedding()};
  for (int i = 0; i < parts.blocks(); ++i) {
    model.blocks.push_back({
        .mixer_norm = parts.layer_norm(Parts::name(i, "attn_norm")),
        .mixer = parts.attention(i, {.bias = Bias::required}),
        .feed_forward = layer::residual(parts.layer_norm(Parts::name(i, "ffn_norm")), parts.gelu_mlp(i)),
    });
  }
  model.output_norm = parts.layer_norm("output_norm");
  model.output = parts.output(model.token_embedding);
  return model;
}

constexpr Checkpoint::Rename kNames[] = {
    {"wte", "token_embd"},
    {"wpe", "position_embd"},
    {"h.#.ln_1", "blk.#.attn_norm"},
    {"h.#.attn", ""},  // the causal mask, stored as a bias
    {"h.#.attn.masked_bias", ""},
    {"h.#.attn.c_attn", "blk.#.attn_qkv"},
    {"h.#.attn.c_proj", "blk.#.attn_output"},
    {"h.#.ln_2", "blk.#.ffn_norm"},
    {"h.#.mlp.c_fc", "blk.#.ffn_up"},
    {"h.#.mlp.c_proj", "blk.#.ffn_down"},
    {"ln_f", "output_norm"},
    {"lm_head", "output"},
};

void convert(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  const std::string activation = config.text("activation_function", "gelu_new");
  if (activation != "gelu_new" && activation != "gelu_fast" && activation != "gelu_pytorch_tanh") {
    config.refuse("activation_function");
  }
  if (!config.flag("scale_attn_weights", true)) config.refuse("scale_attn_weights");
  if (config.flag("scale_attn_by_inverse_layer_idx", false)) config.refuse("scale_attn_by_inverse_layer_idx");

  checkpoint.set("block_count", config.count("n_layer"));
  checkpoint.set("context_length", config.count("n_positions", 1024));
  checkpoint.set("embedding_length", config.count("n_embd"));
  checkpoint.set("feed_forward_length", config.count("n_inner", 4 * config.count("n_embd")));
  checkpoint.set("attention.head_count", config.count("n_head"));
  checkpoint.set("attention.layer_norm_epsilon", config.number("layer_norm_epsilon", 1e-5));
  checkpoint.rename_tensors("transformer.", kNames);
  checkpoint.assume(R"({"tie_word_embeddings": true})");
  checkpoint.tie_output();
  for (const char* name : {"blk.#.attn_qkv", "blk.#.attn_output", "blk.#.ffn_up", "blk.#.ffn_down"}) {
    checkpoint.transpose(name);
  }
}

}  // namespace

extern const Family kGpt2{"gpt2", {"gpt2"}, assemble, convert};

}  // namespace wayra
