// BERT: attention in both directions, learned positions and token types, and a layer norm after each sublayer.

#include <algorithm>

#include "models/family.h"

namespace wayra {
namespace {

layer::Encoder assemble(Parts& parts) {
  layer::Encoder model{.token_embedding = parts.token_embedding(),
                       .type_embedding = parts.type_embedding(),
                       .position_embedding = parts.position_embedding(),
                       .embedding_norm = parts.layer_norm("token_embd_norm")};
  for (int i = 0; i < parts.blocks(); ++i) {
    model.blocks.push_back({
        .attention_norm = parts.layer_norm(Parts::name(i, "attn_output_norm")),
        .attention = parts.attention(i, {.bias = Bias::required}),
        .feed_forward_norm = parts.layer_norm(Parts::name(i, "layer_output_norm")),
        .feed_forward = parts.gelu_mlp(i, gelu_erf),
    });
  }
  model.classifier = parts.classifier();
  return model;
}

constexpr Checkpoint::Rename kNames[] = {
    {"embeddings.word_embeddings", "token_embd"},
    {"embeddings.token_type_embeddings", "token_types"},
    {"embeddings.position_embeddings", "position_embd"},
    {"embeddings.position_ids", ""},
    {"embeddings.LayerNorm", "token_embd_norm"},
    {"encoder.layer.#.attention.self.query", "blk.#.attn_q"},
    {"encoder.layer.#.attention.self.key", "blk.#.attn_k"},
    {"encoder.layer.#.attention.self.value", "blk.#.attn_v"},
    {"encoder.layer.#.attention.output.dense", "blk.#.attn_output"},
    {"encoder.layer.#.attention.output.LayerNorm", "blk.#.attn_output_norm"},
    {"encoder.layer.#.intermediate.dense", "blk.#.ffn_up"},
    {"encoder.layer.#.output.dense", "blk.#.ffn_down"},
    {"encoder.layer.#.output.LayerNorm", "blk.#.layer_output_norm"},
    {"pooler.dense", "cls"},
    {"classifier", "cls.output"},
    // The heads of pretraining.
    {"cls.predictions", ""},
    {"cls.predictions.decoder", ""},
    {"cls.predictions.transform.dense", ""},
    {"cls.predictions.transform.LayerNorm", ""},
    {"cls.seq_relationship", ""},
};

void convert(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  if (config.text("hidden_act", "gelu") != "gelu") config.refuse("hidden_act");
  if (config.text("position_embedding_type", "absolute") != "absolute") config.refuse("position_embedding_type");
  if (config.flag("is_decoder", false)) config.refuse("is_decoder");

  checkpoint.set("block_count", config.count("num_hidden_layers"));
  checkpoint.set("context_length", config.count("max_position_embeddings", 512));
  checkpoint.set("embedding_length", config.count("hidden_size"));
  checkpoint.set("feed_forward_length", config.count("intermediate_size"));
  checkpoint.set("attention.head_count", config.count("num_attention_heads"));
  checkpoint.set("attention.layer_norm_epsilon", config.number("layer_norm_eps", 1e-12));
  checkpoint.set_value("attention.causal", false);
  checkpoint.set_token_types(config.count("type_vocab_size", 2));
  checkpoint.rename_tensors("bert.", kNames);
  checkpoint.widen("token_types");
  checkpoint.widen("position_embd");

  if (std::ranges::count(config.texts("architectures"), "BertForSequenceClassification") > 0) {
    checkpoint.convert_classifier();
  } else {
    checkpoint.drop("cls");
    checkpoint.drop("cls.output");
    checkpoint.convert_sentence_modules();
  }
}

}  // namespace

extern const Family kBert{"bert", {"bert"}, assemble, convert};

}  // namespace wayra
