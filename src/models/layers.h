#pragma once

#include <functional>
#include <optional>
#include <variant>
#include <vector>

#include "models/model.h"
#include "models/weights.h"

// The parts that families are assembled from. Calling one adds its ops to the graph of its input.
// An `index` is that of the layer's block, and of its memory in the batch.
namespace wayra::layer {

// One step on its way through the blocks.
struct Pass {
  const Batch& batch;
  std::optional<Tensor> query_scales;  // [1, 1, tokens]
  std::optional<Tensor> block_inputs;  // [size, blocks, tokens]

  // The rows that the rest of the model needs: after the last block's mixer, only those that become logits.
  Tensor needed_rows(const Tensor& x, int index) const;
};

// weight * x * scale + bias. Of a stack of experts, the bias is [outputs, experts] and the scale [1, experts].
struct Projection {
  const Weight* weight = nullptr;
  const Weight* bias = nullptr;   // optional
  const Weight* scale = nullptr;  // optional

  Tensor operator()(const Tensor& x) const;
  Tensor operator()(const Tensor& x, const Tensor& expert_ids) const;
};

struct Norm {
  op::Norm op{};
  const Weight* weight = nullptr;  // optional
  const Weight* bias = nullptr;    // optional

  Tensor operator()(const Tensor& x) const;
};

struct Rope {
  op::Rope op{};
  const Weight* frequencies = nullptr;
  const Weight* long_frequencies = nullptr;  // optional: for a context that is longer than the original
  int64_t original_context = 0;

  Tensor frequencies_for(const Batch& batch) const;
};

struct Attention {
  int index = 0;
  int64_t head_size = 0, heads = 0, cache_heads = 0;
  op::Attention op{};
  // One that gives q, k and v side by side; or q, k and v; or q, and k for both; or, with a lender, q alone.
  std::vector<Projection> qkv;
  std::optional<int> lender;  // the earlier block whose cache this one reads
  bool gated = false;         // q's projection goes on to give a sigmoid gate for the heads' results
  std::optional<Norm> query_norm, key_norm, value_norm;
  std::optional<Rope> rope;
  const Weight* sinks = nullptr;  // optional
  Projection output;

  Tensor operator()(const Tensor& x, const Pass& pass) const;
  LayerMemory memory() const;
};

// DeepSeek's attention. The cache holds one latent vector and one turned key for all heads. Each head's key and value
// matrices go to the queries and to the results, so that keys and values are never expanded.
struct LatentAttention {
  int index = 0;
  op::Attention op{};
  Projection query;
  std::optional<Norm> query_norm;  // with `query_up`, if the queries are compressed too
  std::optional<Projection> query_up;
  Projection latent, turned_key;
  Norm latent_norm;
  const Weight* key_up = nullptr;    // [unturned size, latent size, heads]
  const Weight* value_up = nullptr;  // [latent size, value size, heads]
  Rope rope;
  Projection output;

  Tensor operator()(const Tensor& x, const Pass& pass) const;
  LayerMemory memory() const;
};

struct DeltaNetSizes {
  int64_t key_size = 0, value_size = 0, key_heads = 0, heads = 0;

  int64_t keys() const { return key_size * key_heads; }
  int64_t values() const { return value_size * heads; }
  int64_t channels() const { return 2 * keys() + values(); }
};

// A gated delta net: see step::DeltaNet.
struct DeltaNet {
  int index = 0;
  DeltaNetSizes sizes;
  op::DeltaRule op{};
  Projection mixed, gate, beta_and_decay;
  const Weight *taps = nullptr, *decay_bias = nullptr, *decay_rate = nullptr;
  Norm norm;
  Projection output;

  Tensor operator()(const Tensor& x, const Pass& pass) const;
  LayerMemory memory() const;
};

using Activation = Tensor (*)(const Tensor&);

struct FeedForward {
  Activation activation = nullptr;
  std::optional<Projection> gate;
  Projection up, down;

  Tensor hidden(const Tensor& x) const;
  Tensor operator()(const Tensor& x) const { return down(hidden(x)); }
};

// Takes the residual stream and gives it back with a result added.
using Sublayer = std::function<Tensor(const Tensor& x, const Pass& pass)>;

// x + after(feed_forward(norm(x)))
Sublayer residual(const Norm& norm, const FeedForward& feed_forward, const std::optional<Norm>& after = std::nullopt);

struct Block {
  Norm mixer_norm;
  std::variant<Attention, LatentAttention, DeltaNet> mixer;
  std::optional<Norm> after_mixer;
  Sublayer feed_forward;
};

// A decoder-only transformer with a norm before each sublayer.
struct Decoder {
  const Weight* token_embedding = nullptr;
  const Weight* position_embedding = nullptr;  // optional
  float embedding_scale = 1;
  std::function<void(const Tensor& embedded, Pass& pass)> prepare;  // optional: makes what all blocks share
  std::vector<Block> blocks;
  Norm output_norm;
  Projection output;
  float logit_cap = 0;  // 0 for none

  Tensor operator()(const Batch& batch) const;
  std::vector<LayerMemory> memory() const;
};

struct Classifier {
  std::optional<Projection> pooler;  // some files have lost it
  Projection output;
};

// A transformer that sees each input whole, with a norm after each sublayer.
struct Encoder {
  struct Block {
    Norm attention_norm;
    Attention attention;
    Norm feed_forward_norm;
    FeedForward feed_forward;
  };

  const Weight* token_embedding = nullptr;
  const Weight* type_embedding = nullptr;  // optional
  const Weight* position_embedding = nullptr;
  Norm embedding_norm;
  std::vector<Block> blocks;
  std::optional<Classifier> classifier;

  Tensor operator()(const Batch& batch) const;
  std::vector<LayerMemory> memory() const;
};

}  // namespace wayra::layer
