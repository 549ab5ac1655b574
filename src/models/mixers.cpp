// The layers through which a token sees the ones before it.

#include <array>

#include "models/layers.h"

namespace wayra::layer {
namespace {

// `count` heads that begin at element `first` of each row.
Tensor heads_of(const Tensor& rows, int64_t first, int64_t size, int64_t count) {
  return reshape(slice(rows, 0, first, size * count), {size, count, rows.shape[1]});
}

Tensor merge_heads(const Tensor& heads) { return reshape(heads, {heads.shape[0] * heads.shape[1], heads.shape[2]}); }

Tensor normed(const std::optional<Norm>& norm, const Tensor& x) { return norm ? (*norm)(x) : x; }

// Each head of `x` times its own matrix, with dense heads.
Tensor multiply_heads(const Weight& matrices, const Tensor& x) {
  constexpr std::array kHeadsLast{0, 2, 1, 3};
  const Tensor y = x.graph->temporary(Type::F32, {matrices.shape[1], x.shape[1], x.shape[2]});
  x.graph->add(op::MatMul{}, {matrices.beside(x), permute(x, kHeadsLast)}, permute(y, kHeadsLast));
  return y;
}

}  // namespace

Tensor Attention::operator()(const Tensor& x, const Pass& pass) const {
  std::vector<Tensor> y;
  y.reserve(qkv.size());
  for (const Projection& projection : qkv) y.push_back(projection(x));
  const int64_t query_width = head_size * heads;
  const Batch::Layer& cache = pass.batch.layers[index];
  const std::optional<Tensor> frequencies = rope ? std::optional(rope->frequencies_for(pass.batch)) : std::nullopt;
  const auto turned = [&](const Tensor& part) {
    return rope ? wayra::rope(part, pass.batch.positions, *frequencies, rope->op) : part;
  };

  Tensor q = normed(query_norm, heads_of(y[0], 0, head_size, heads));
  // Scaling before RoPE gives the same, and leaves RoPE next to attention.
  q = turned(pass.query_scales ? q * *pass.query_scales : q);
  if (!lender) {
    const bool joined = y.size() == 1;
    const Tensor k = heads_of(y[joined ? 0 : 1], joined ? query_width : 0, head_size, cache_heads);
    const Tensor v = heads_of(y.back(), joined ? query_width + head_size * cache_heads : 0, head_size, cache_heads);
    cache_append(cache.keys, turned(normed(key_norm, k)), cache.slots);
    cache_append(cache.values, normed(value_norm, v), cache.slots);
  }
  const std::optional<Tensor> sink_scores = sinks != nullptr ? std::optional(sinks->beside(x)) : std::nullopt;
  Tensor mixed = merge_heads(attention(q, cache.keys, cache.values, cache.sequences, op, sink_scores));
  if (gated) mixed = mixed * sigmoid(slice(y[0], 0, query_width, query_width));
  return output(pass.needed_rows(mixed, index));
}

LayerMemory Attention::memory() const {
  if (lender) return BorrowedCache{*lender};
  const auto size = static_cast<int>(head_size);
  return PagedCache{size, size, static_cast<int>(cache_heads), op.window};
}

Tensor LatentAttention::operator()(const Tensor& x, const Pass& pass) const {
  const int64_t unturned_size = key_up->shape[0];
  const int64_t latent_size = key_up->shape[1];
  const int64_t heads = key_up->shape[2];
  const int64_t turned_size = turned_key.weight->shape[1];

  Tensor q = query(x);
  const Tensor compressed = heads_of(latent(x), 0, latent_size, 1);
  const Tensor k = heads_of(turned_key(x), 0, turned_size, 1);
  if (query_up) q = (*query_up)(normed(query_norm, q));
  q = heads_of(q, 0, unturned_size + turned_size, heads);

  const Batch::Layer& cache = pass.batch.layers[index];
  const Tensor frequencies = rope.frequencies_for(pass.batch);
  // Heads that begin with `first`, and end with `rest` turned.
  const auto join = [&](const Tensor& first, const Tensor& rest) {
    const Tensor joined = x.graph->temporary(Type::F32, {latent_size + turned_size, rest.shape[1], rest.shape[2]});
    x.graph->add(op::Copy{}, {first}, slice(joined, 0, 0, latent_size));
    x.graph->add(rope.op, {rest, pass.batch.positions, frequencies}, slice(joined, 0, latent_size, turned_size));
    return joined;
  };
  const Tensor latent_queries = multiply_heads(*key_up, slice(q, 0, 0, unturned_size));
  cache_append(cache.keys, join(latent_norm(compressed), k), cache.slots);
  const Tensor queries = join(latent_queries, slice(q, 0, unturned_size, turned_size));
  const Tensor mixed = attention(queries, cache.keys, slice(cache.keys, 0, 0, latent_size), cache.sequences, op);
  return output(pass.needed_rows(merge_heads(multiply_heads(*value_up, mixed)), index));
}

LayerMemory LatentAttention::memory() const {
  return PagedCache{.key_size = static_cast<int>(key_up->shape[1] + turned_key.weight->shape[1]), .heads = 1};
}

Tensor DeltaNet::operator()(const Tensor& x, const Pass& pass) const {
  const Tensor unmixed = mixed(x);
  const Tensor gates = heads_of(gate(x), 0, sizes.value_size, sizes.heads);
  const Tensor rates = beta_and_decay(x);

  const Batch::Layer& state = pass.batch.layers[index];
  const Tensor convolved =
      silu(short_convolution(unmixed, taps->beside(x), state.recurrence, state.convolution_states));
  const Tensor q = heads_of(convolved, 0, sizes.key_size, sizes.key_heads);
  const Tensor k = heads_of(convolved, sizes.keys(), sizes.key_size, sizes.key_heads);
  const Tensor v = heads_of(convolved, 2 * sizes.keys(), sizes.value_size, sizes.heads);
  const Tensor beta = sigmoid(slice(rates, 0, 0, sizes.heads));
  const Tensor log_decay =
      softplus(slice(rates, 0, sizes.heads, sizes.heads) + decay_bias->beside(x)) * decay_rate->beside(x);
  const Tensor recalled = norm(delta_rule(q, k, v, log_decay, beta, state.recurrence, state.states, op));
  return output(pass.needed_rows(merge_heads(recalled * silu(gates)), index));
}

LayerMemory DeltaNet::memory() const {
  return RecurrentState{{sizes.channels(), taps->shape[0] - 1}, {sizes.value_size, sizes.key_size, sizes.heads}};
}

}  // namespace wayra::layer
