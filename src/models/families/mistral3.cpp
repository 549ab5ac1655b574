// Mistral Small 3 and Ministral 3: Llama whose queries grow with each multiple of the original context.

#include "models/family.h"

namespace wayra {
namespace {

// 1 + growth * ln(1 + floor(position / period))
Tensor query_scales(const Tensor& positions, int64_t period, float growth) {
  const float share = 1 / static_cast<float>(period);
  // The half keeps a multiple of the period from rounding to just below it.
  const Tensor periods = cast(scale(cast(positions, Type::F32), share, 1 + share / 2), Type::I32);
  const Tensor scales = scale(unary({op::Unary::Kind::log}, cast(periods, Type::F32)), growth, 1);
  return reshape(scales, {1, 1, positions.shape[0]});
}

layer::Decoder assemble(Parts& parts) {
  Settings& settings = parts.settings();
  const YarnForm yarn{.damping = settings.positive_if_set("rope.scaling.yarn_log_multiplier", 0)};
  const layer::Rope rope = parts.rope(op::Rope::Pairing::adjacent, yarn);
  layer::Decoder model = assemble_llama(parts, {.rope = rope});
  const auto growth = static_cast<float>(settings.positive_if_set("attention.temperature_scale", 0));
  model.prepare = [growth, period = rope.original_context](const Tensor& /*embedded*/, layer::Pass& pass) {
    if (growth != 0 && pass.batch.context > period)
      pass.query_scales = query_scales(pass.batch.positions, period, growth);
  };
  return model;
}

void convert(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  const std::string type = config.text("model_type", "mistral");
  if (type != "mistral" && type != "ministral3") config.refuse("model_type");
  checkpoint.assume(R"({"tie_word_embeddings": true})");
  const Config rope = rope_parameters(config);
  const double damping = rope.number("mscale_all_dim", 0);
  convert_llama(checkpoint, damping);
  if (damping != 0) checkpoint.set("rope.scaling.yarn_log_multiplier", damping);
  if (type != "ministral3") return;
  checkpoint.set("attention.temperature_scale", rope.number("llama_4_scaling_beta"));
  checkpoint.set("rope.scaling.original_context_length", rope.count("original_max_position_embeddings"));
}

}  // namespace

extern const Family kMistral3{"mistral3", {"mistral3", "ministral3"}, assemble, convert};

}  // namespace wayra
