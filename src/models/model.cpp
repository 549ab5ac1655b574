#include "models/model.h"

#include "base/error.h"
#include "models/family.h"

namespace wayra {
namespace {

class DecoderModel final : public Model {
 public:
  // Checks the file against its family, and reads no weights.
  explicit DecoderModel(const ModelFile& file) try : weights_(file.tensors) {
    const auto architecture = file.metadata.text("general.architecture");
    if (!architecture) fail("the key general.architecture is missing");
    const Family& family = family_of_architecture(*architecture);
    Settings settings(file.metadata, family.architecture);
    Parts parts(settings, weights_);
    decoder_ = family.assemble(parts);
    settings.require_understood();
    weights_.require_all_claimed();

    info_ = {.architecture = *architecture,
             .vocabulary = decoder_.token_embedding->shape[1],
             .trained_context = parts.context(),
             .learned_positions = decoder_.position_embedding != nullptr};
    for (const layer::Block& block : decoder_.blocks) {
      info_.layers.push_back(
          {static_cast<int>(block.attention.head_size), static_cast<int>(block.attention.cache_heads)});
    }
    if (const auto* tokens = file.metadata.texts("tokenizer.ggml.tokens")) {
      require(std::ssize(*tokens) == info_.vocabulary, "the tokenizer has {} tokens, but token_embd.weight has {} rows",
              tokens->size(), info_.vocabulary);
    }
  } catch (const Error& error) {
    fail("{}: {}", file.source, error.what());
  }

  void load(Device& device, const std::function<void(double)>& progress) { weights_.load(device, progress); }

  const ModelInfo& info() const override { return info_; }
  Tensor forward(const Batch& batch) const override { return decoder_(batch); }

 private:
  Weights weights_;
  layer::Decoder decoder_;
  ModelInfo info_;
};

}  // namespace

ModelInfo describe_model(const ModelFile& file) { return DecoderModel(file).info(); }

std::unique_ptr<Model> load_model(const ModelFile& file, Device& device, const std::function<void(double)>& progress) {
  auto model = std::make_unique<DecoderModel>(file);
  model->load(device, progress);
  return model;
}

}  // namespace wayra
