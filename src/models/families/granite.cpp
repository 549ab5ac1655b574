// Granite 3 and the dense Granite 4: Llama with factors on its embeddings, scores, sublayers and logits.

#include "models/family.h"

namespace wayra {
namespace {

layer::Decoder assemble(Parts& parts) {
  Settings& settings = parts.settings();
  const double sublayer_factor = settings.positive_if_set("residual_scale", 1);
  parts.set_stream_scale(sublayer_factor);
  AttentionForm attention{.rope = parts.rope(op::Rope::Pairing::adjacent)};
  // In this family the key is a switch for RoPE itself.
  if (!settings.flag("rope.scaling.finetuned", true)) attention.rope.reset();
  layer::Decoder model = assemble_llama(parts, attention, 1 / settings.positive("logit_scale"));
  model.embedding_scale = static_cast<float>(settings.positive_if_set("embedding_scale", 1) / sublayer_factor);
  return model;
}

void convert(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  convert_llama(checkpoint);
  checkpoint.set("attention.scale", config.number("attention_multiplier", 1));
  checkpoint.set("embedding_scale", config.number("embedding_multiplier", 1));
  checkpoint.set("residual_scale", config.number("residual_multiplier", 1));
  checkpoint.set("logit_scale", config.number("logits_scaling", 1));
}

}  // namespace

extern const Family kGranite{"granite", {"granite"}, assemble, convert};

}  // namespace wayra
