#include "models/model.h"

#include <type_traits>

#include "base/error.h"
#include "device/device_group.h"
#include "models/adapter.h"
#include "models/family.h"
#include "models/placement.h"

namespace wayra {
namespace {

EncoderInfo describe_encoder(const layer::Encoder& network, Settings& settings) {
  const std::optional<layer::Classifier>& classifier = network.classifier;
  const int64_t unstated = static_cast<int>(classifier ? Pooling::rank : Pooling::none);
  return {.width = network.token_embedding->shape[0],
          .token_types = network.type_embedding != nullptr ? network.type_embedding->shape[1] : 0,
          .labels = classifier ? classifier->output.weight->shape[1] : 0,
          .has_pooler = classifier && classifier->pooler,
          .pooling = static_cast<Pooling>(settings.choice("pooling_type", kPoolingNames.size(), unstated)),
          .normalized = settings.flag("normalize_embeddings", true)};
}

class FamilyModel final : public Model {
 public:
  // Checks the file against its family, and reads no weights.
  explicit FamilyModel(const ModelFile& file) try : weights_(file.tensors) {
    const auto architecture = file.metadata.text("general.architecture");
    if (!architecture) fail("the key general.architecture is missing");
    const Family& family = family_of_architecture(*architecture);
    Settings settings(file.metadata, family.architecture);
    std::visit([&](auto assemble) { this->take(assemble, settings); }, family.assemble);
    settings.require_understood();
    weights_.require_all_claimed();

    info_.architecture = *architecture;
    if (const auto* tokens = file.metadata.texts("tokenizer.ggml.tokens")) {
      require(std::ssize(*tokens) == info_.vocabulary, "the tokenizer has {} tokens, but token_embd.weight has {} rows",
              tokens->size(), info_.vocabulary);
    }
  } catch (const Error& error) {
    fail("{}: {}", file.source, error.what());
  }

  Weights& weights() { return weights_; }
  void set_placement(const Placement& placement) { placement_ = placement; }

  const Placement* placement() const override { return placement_ ? &*placement_ : nullptr; }
  const ModelInfo& info() const override { return info_; }
  Tensor forward(const Batch& batch) const override {
    return std::visit([&](const auto& network) { return network(batch); }, network_);
  }

 private:
  template <class Network>
  void take(Network (*assemble)(Parts&), Settings& settings) {
    constexpr bool kCausal = std::is_same_v<Network, layer::Decoder>;
    Parts parts(settings, weights_, kCausal);
    const Network& network = network_.emplace<Network>(assemble(parts));
    info_ = {.vocabulary = network.token_embedding->shape[1],
             .trained_context = parts.context(),
             .learned_positions = network.position_embedding != nullptr,
             .layers = network.memory()};
    if constexpr (!kCausal) info_.encoder = describe_encoder(network, settings);
  }

  Weights weights_;
  std::variant<layer::Decoder, layer::Encoder> network_;
  ModelInfo info_;
  std::optional<Placement> placement_;
};

}  // namespace

const EncoderInfo& ModelInfo::require_encoder() const {
  if (!encoder)
    fail("this {} model generates text; embeddings and reranking need an encoder, such as BERT", architecture);
  return *encoder;
}

void ModelInfo::require_decoder() const {
  require(!encoder, "this {} model is an encoder, so it cannot predict text; `wayra serve` embeds and reranks with it",
          architecture);
}

ModelInfo describe_model(const ModelFile& file) { return FamilyModel(file).info(); }

std::unique_ptr<Model> load_model(const ModelFile& file, Device& device, const std::function<void(double)>& progress) {
  auto model = std::make_unique<FamilyModel>(file);
  const auto load_vectors = [&](std::span<const std::byte> bytes) {
    std::unique_ptr<Buffer> buffer = device.allocate(bytes.size());
    device.upload(*buffer, 0, bytes);
    return buffer;
  };
  const auto load_matrix = [&](const std::string& /*source*/, const HostTensor& matrix) {
    return device.load_weight(matrix);
  };
  model->weights().load({load_vectors, load_matrix}, progress);
  return model;
}

std::unique_ptr<Model> load_model(const ModelFile& file, const Placement& placement, std::span<const Adapter> adapters,
                                  const std::function<void(double)>& progress) {
  auto model = std::make_unique<FamilyModel>(file);
  AdaptedFile adapted;
  if (!adapters.empty()) {
    adapted = adapt(file, adapters, [&](const std::string& name) { return model->weights().keeps_rows(name); });
    model = std::make_unique<FamilyModel>(adapted.file);
    for (const auto& [name, product] : adapted.products) model->weights().add(name, product);
  }
  DeviceGroup& devices = *placement.devices;
  const auto load_vectors = [&](std::span<const std::byte> bytes) { return devices.load_constant(bytes); };
  const auto load_matrix = [&](const std::string& source, HostTensor matrix) {
    matrix.in_place = placement.in_place.contains(source);
    return devices.load_weight_on(placement.member_of(source), matrix);
  };
  model->weights().load({load_vectors, load_matrix}, progress);
  model->set_placement(placement);
  return model;
}

}  // namespace wayra
