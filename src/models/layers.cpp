#include "models/layers.h"

#include <array>

#include "base/error.h"

namespace wayra::layer {
namespace {

Tensor plus_bias(const Tensor& x, const Weight* bias) { return bias != nullptr ? x + bias->beside(x) : x; }

// q, k and v, each [head size, heads, tokens].
std::array<Tensor, 3> project_heads(const Attention& layer, const Tensor& x) {
  const std::array heads{layer.heads, layer.cache_heads, layer.cache_heads};
  const std::optional<Tensor> joined = layer.qkv.size() == 1 ? std::optional(layer.qkv[0](x)) : std::nullopt;
  std::array<Tensor, 3> parts;
  int64_t first = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const int64_t width = layer.head_size * heads[i];
    const Tensor part = joined ? slice(*joined, 0, first, width) : layer.qkv[i](x);
    parts[i] = reshape(part, {layer.head_size, heads[i], x.shape[1]});
    first += width;
  }
  return parts;
}

Tensor embed(const Weight* tokens, const Weight* positions, const Batch& batch, size_t layers) {
  require(batch.tokens.graph != nullptr && batch.layers.size() == layers,
          "a batch needs its tokens, and a cache for each of the model's {} layers", layers);
  const Tensor x = get_rows(tokens->beside(batch.tokens), batch.tokens);
  return positions != nullptr ? x + get_rows(positions->beside(x), batch.positions) : x;
}

}  // namespace

Tensor Projection::operator()(const Tensor& x) const { return plus_bias(matmul(weight->beside(x), x), bias); }

Tensor Norm::operator()(const Tensor& x) const {
  const Tensor normed = op.centered ? norm(x, op.epsilon) : rms_norm(x, op.epsilon);
  return plus_bias(normed * weight->beside(x), bias);
}

Tensor Attention::operator()(const Tensor& x, const Batch& batch) const {
  auto [q, k, v] = project_heads(*this, x);
  if (query_norm) q = (*query_norm)(q);
  if (key_norm) k = (*key_norm)(k);
  if (rope) {
    const Tensor frequencies = rope->frequencies->beside(x);
    q = wayra::rope(q, batch.positions, frequencies, rope->op);
    k = wayra::rope(k, batch.positions, frequencies, rope->op);
  }
  const Batch::Layer& cache = batch.layers[index];
  const Tensor keys = cache_append(cache.keys, k, cache.slots);
  const Tensor values = cache_append(cache.values, v, cache.slots);
  const Tensor mixed = attention(q, keys, values, cache.sequences, op);
  return output(needed_rows(reshape(mixed, {head_size * heads, x.shape[1]}), batch));
}

Tensor Attention::needed_rows(const Tensor& x, const Batch& batch) const {
  const bool is_last = index + 1 == std::ssize(batch.layers);
  return is_last && batch.output_rows ? get_rows(x, *batch.output_rows) : x;
}

Tensor FeedForward::operator()(const Tensor& x) const {
  if (!gate) return down(activation(up(x)));
  const Tensor gated = activation((*gate)(x));
  return down(gated * up(x));
}

Tensor Decoder::operator()(const Batch& batch) const {
  Tensor x = embed(token_embedding, position_embedding, batch, blocks.size());
  for (const Block& block : blocks) {
    const Tensor attended = block.attention(block.attention_norm(x), batch);
    x = block.attention.needed_rows(x, batch) + attended;
    x = x + block.feed_forward(block.feed_forward_norm(x));
  }
  return output(output_norm(x));
}

Tensor Encoder::operator()(const Batch& batch) const {
  require(batch.token_types.graph != nullptr, "an encoder's batch needs its token types");
  Tensor x = embed(token_embedding, position_embedding, batch, blocks.size());
  if (type_embedding != nullptr) x = x + get_rows(type_embedding->beside(x), batch.token_types);
  x = embedding_norm(x);
  for (const Block& block : blocks) {
    const Tensor attended = block.attention(x, batch);
    x = block.attention_norm(block.attention.needed_rows(x, batch) + attended);
    x = block.feed_forward_norm(x + block.feed_forward(x));
  }
  if (!batch.classify) return x;
  if (!classifier || !classifier->pooler) fail("the model has no pooler and classifier");
  return classifier->output(tanh((*classifier->pooler)(x)));
}

}  // namespace wayra::layer
