#pragma once

#include <optional>
#include <vector>

#include "models/model.h"
#include "models/weights.h"

// The parts that families are assembled from. Calling one adds its ops to the graph of its input.
namespace wayra::layer {

struct Projection {
  const Weight* weight = nullptr;
  const Weight* bias = nullptr;  // optional

  Tensor operator()(const Tensor& x) const;
};

struct Norm {
  op::Norm op{};
  const Weight* weight = nullptr;
  const Weight* bias = nullptr;  // optional

  Tensor operator()(const Tensor& x) const;
};

struct Rope {
  op::Rope op{};
  const Weight* frequencies = nullptr;
};

struct Attention {
  int index = 0;  // of its cache in the batch
  int64_t head_size = 0, heads = 0, cache_heads = 0;
  op::Attention op{};
  std::vector<Projection> qkv;  // three, or one that gives them side by side
  std::optional<Norm> query_norm, key_norm;
  std::optional<Rope> rope;
  Projection output;

  // Both give the rows that the rest of the model needs: after the last layer, only those that become logits.
  Tensor operator()(const Tensor& x, const Batch& batch) const;
  Tensor needed_rows(const Tensor& x, const Batch& batch) const;
};

struct FeedForward {
  Tensor (*activation)(const Tensor&) = nullptr;
  std::optional<Projection> gate;
  Projection up, down;

  Tensor operator()(const Tensor& x) const;
};

struct Block {
  Norm attention_norm;
  Attention attention;
  Norm feed_forward_norm;
  FeedForward feed_forward;
};

// A decoder-only transformer with a norm before each sublayer.
struct Decoder {
  const Weight* token_embedding = nullptr;
  const Weight* position_embedding = nullptr;  // optional
  std::vector<Block> blocks;
  Norm output_norm;
  Projection output;

  Tensor operator()(const Batch& batch) const;
};

struct Classifier {
  std::optional<Projection> pooler;  // some files have lost it
  Projection output;
};

// A transformer that sees each input whole, with a norm after each sublayer.
struct Encoder {
  const Weight* token_embedding = nullptr;
  const Weight* type_embedding = nullptr;  // optional
  const Weight* position_embedding = nullptr;
  Norm embedding_norm;
  std::vector<Block> blocks;
  std::optional<Classifier> classifier;

  Tensor operator()(const Batch& batch) const;
};

}  // namespace wayra::layer
