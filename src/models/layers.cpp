#include "models/layers.h"

#include "base/error.h"

namespace wayra::layer {
namespace {

Tensor affine(const Tensor& x, const Weight* factor, const Weight* bias) {
  const Tensor scaled = factor != nullptr ? x * factor->beside(x) : x;
  return bias != nullptr ? scaled + bias->beside(x) : scaled;
}

Tensor embed(const Weight* tokens, const Weight* positions, const Batch& batch, size_t layers) {
  require(batch.tokens.graph != nullptr && batch.layers.size() == layers,
          "a batch needs its tokens, and a cache for each of the model's {} layers", layers);
  const Tensor x = tokens->rows(batch.tokens);
  return positions != nullptr ? x + positions->rows(batch.positions) : x;
}

}  // namespace

Tensor Pass::needed_rows(const Tensor& x, int index) const {
  const bool is_last = index + 1 == std::ssize(batch.layers);
  return is_last && batch.output_rows ? get_rows(x, *batch.output_rows) : x;
}

Tensor Projection::operator()(const Tensor& x) const { return affine(weight->times(x), scale, bias); }

Tensor Projection::operator()(const Tensor& x, const Tensor& expert_ids) const {
  const auto of_each_expert = [&](const Weight* table) {
    const Tensor rows = table->rows(reshape(expert_ids, expert_ids.shape.elements()));
    return reshape(rows, {table->shape[0], expert_ids.shape[0], expert_ids.shape[1]});
  };
  Tensor y = weight->times(x, expert_ids);
  if (scale != nullptr) y = y * of_each_expert(scale);
  return bias != nullptr ? y + of_each_expert(bias) : y;
}

Tensor Norm::operator()(const Tensor& x) const {
  return affine(op.centered ? norm(x, op.epsilon) : rms_norm(x, op.epsilon), weight, bias);
}

Tensor Rope::frequencies_for(const Batch& batch) const {
  const bool is_long = long_frequencies != nullptr && batch.context > original_context;
  return (is_long ? long_frequencies : frequencies)->beside(batch.positions);
}

Tensor FeedForward::hidden(const Tensor& x) const {
  if (!gate) return activation(up(x));
  const Tensor gated = (*gate)(x);
  const Tensor linear = up(x);
  return activation(gated) * linear;
}

Sublayer residual(const Norm& norm, const FeedForward& feed_forward, const std::optional<Norm>& after) {
  return [=](const Tensor& x, const Pass& /*pass*/) {
    const Tensor y = feed_forward(norm(x));
    return x + (after ? (*after)(y) : y);
  };
}

Tensor Decoder::operator()(const Batch& batch) const {
  Tensor x = embed(token_embedding, position_embedding, batch, blocks.size());
  if (embedding_scale != 1) x = scale(x, embedding_scale);
  Pass pass{batch};
  if (prepare) prepare(x, pass);
  for (int index = 0; const Block& block : blocks) {
    Tensor mixed = std::visit([&](const auto& mixer) { return mixer(block.mixer_norm(x), pass); }, block.mixer);
    if (block.after_mixer) mixed = (*block.after_mixer)(mixed);
    x = block.feed_forward(pass.needed_rows(x, index++) + mixed, pass);
  }
  const Tensor logits = output(output_norm(x));
  return logit_cap != 0 ? soft_cap(logits, logit_cap) : logits;
}

std::vector<LayerMemory> Decoder::memory() const {
  std::vector<LayerMemory> layers;
  layers.reserve(blocks.size());
  for (const Block& block : blocks) {
    layers.push_back(std::visit([](const auto& mixer) { return mixer.memory(); }, block.mixer));
  }
  return layers;
}

Tensor Encoder::operator()(const Batch& batch) const {
  require(batch.token_types.graph != nullptr, "an encoder's batch needs its token types");
  Tensor x = embed(token_embedding, position_embedding, batch, blocks.size());
  if (type_embedding != nullptr) x = x + type_embedding->rows(batch.token_types);
  x = embedding_norm(x);
  const Pass pass{batch};
  for (const Block& block : blocks) {
    const Tensor attended = block.attention(x, pass);
    x = block.attention_norm(pass.needed_rows(x, block.attention.index) + attended);
    x = block.feed_forward_norm(x + block.feed_forward(x));
  }
  if (!batch.classify) return x;
  if (!classifier || !classifier->pooler) fail("the model has no pooler and classifier");
  return classifier->output(tanh((*classifier->pooler)(x)));
}

std::vector<LayerMemory> Encoder::memory() const {
  std::vector<LayerMemory> layers;
  layers.reserve(blocks.size());
  for (const Block& block : blocks) layers.push_back(block.attention.memory());
  return layers;
}

}  // namespace wayra::layer
