#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/device.h"
#include "formats/model_file.h"
#include "graph/graph.h"
#include "models/pooling.h"

namespace wayra {

// What a layer keeps for each token in the paged KV cache.
struct CacheShape {
  int head_size = 0;
  int heads = 0;

  Shape of_pages(int64_t pages) const { return {head_size, kPageTokens, heads, pages}; }
};

// A model that reads each input whole, in both directions. It embeds or scores text, and cannot generate any.
struct EncoderInfo {
  int64_t width = 0;
  int64_t token_types = 0;
  int64_t labels = 0;  // of its classifier; 0 without one
  bool has_pooler = false;
  Pooling pooling = Pooling::none;
  bool normalized = true;  // its embeddings are meant to have length 1
};

// What callers need to know of a model, validated.
struct ModelInfo {
  std::string architecture;
  int64_t vocabulary = 0;
  int64_t trained_context = 0;
  bool learned_positions = false;  // positions past `trained_context` do not exist
  std::vector<CacheShape> layers;
  std::optional<EncoderInfo> encoder;  // if so, Embedder runs it in place of Engine

  // Each throws an Error for the other kind of model.
  const EncoderInfo& require_encoder() const;
  void require_decoder() const;
};

// The inputs of one step: any number of tokens from any number of sequences.
struct Batch {
  struct LayerCache {
    Tensor keys, values;
  };

  Tensor tokens;  // I32 [tokens]
  Tensor slots;   // I32 [tokens]: where each goes in the caches
  Sequences<Tensor> sequences;
  std::optional<Tensor> output_rows;  // I32: the rows that need logits; all of them if absent
  std::vector<LayerCache> caches;

  // Only for an encoder.
  Tensor token_types;     // I32 [tokens]
  bool classify = false;  // the output rows go on through the classifier
};

// A model with its weights on one device.
class Model {
 public:
  virtual ~Model() = default;

  virtual const ModelInfo& info() const = 0;

  // Adds one step to the graph of `batch`, and returns its logits: F32 [vocabulary, output rows].
  // An encoder's rows hold its last hidden states instead, or a logit for each label.
  virtual Tensor forward(const Batch& batch) const = 0;
};

// A GGUF file, the first of its splits, or a Hugging Face folder, which is presented as the GGUF it would convert to.
ModelFile open_model_file(const std::filesystem::path& path);

// Reads no weights.
ModelInfo describe_model(const ModelFile& file);

// `progress` is told the share of bytes loaded.
std::unique_ptr<Model> load_model(const ModelFile& file, Device& device,
                                  const std::function<void(double)>& progress = {});

}  // namespace wayra
