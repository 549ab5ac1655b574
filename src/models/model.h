#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "device/device.h"
#include "formats/model_file.h"
#include "models/pooling.h"
#include "wayra/graph.h"

namespace wayra {

// A layer that keeps a key and a value for each token, in pages.
struct PagedCache {
  int key_size = 0;
  int value_size = 0;  // 0 keeps keys only, for a layer whose values are a slice of them
  int heads = 0;
  int window = 0;  // as in op::Attention: no token looks further back, so older pages may be gone

  Shape keys(int64_t pages) const { return {key_size, kPageTokens, heads, pages}; }
  Shape values(int64_t pages) const { return {value_size, kPageTokens, heads, pages}; }
};

// A layer that appends nothing, and attends to the PagedCache of an earlier one, within that one's window.
struct BorrowedCache {
  int layer = 0;
};

// A layer that keeps F32 states of a fixed size for each sequence.
struct RecurrentState {
  Shape convolution;  // [channels, taps - 1]
  Shape delta;        // [value size, key size, heads]
};

using LayerMemory = std::variant<PagedCache, BorrowedCache, RecurrentState>;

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
  std::vector<LayerMemory> layers;
  std::optional<EncoderInfo> encoder;  // if so, Embedder runs it in place of Engine

  // Each throws an Error for the other kind of model.
  const EncoderInfo& require_encoder() const;
  void require_decoder() const;
};

// The inputs of one step: any number of tokens from any number of sequences.
struct Batch {
  // What one layer's LayerMemory calls for; the rest is unset.
  struct Layer {
    Tensor keys, values;  // of its own PagedCache, or the one that it borrows
    Tensor slots;         // I32 [tokens]: where each goes in them
    Sequences<Tensor> sequences;

    Tensor convolution_states, states;  // the shapes of its RecurrentState, with one more axis for the slots
    Recurrence<Tensor> recurrence;
  };

  Tensor tokens, positions;           // I32 [tokens]
  std::optional<Tensor> output_rows;  // I32: the rows that need logits; all of them if absent
  std::vector<Layer> layers;
  int64_t context = 0;  // the most tokens that a sequence may reach

  // Only for an encoder.
  Tensor token_types;     // I32 [tokens]
  bool classify = false;  // the output rows go on through the classifier
};

struct Placement;

// A model with its weights loaded.
class Model {
 public:
  virtual ~Model() = default;

  virtual const ModelInfo& info() const = 0;

  // Null if all of it is on the device that it was loaded on.
  virtual const Placement* placement() const { return nullptr; }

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
