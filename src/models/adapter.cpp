#include "models/adapter.h"

#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "models/placement.h"
#include "models/rearrange.h"

namespace wayra {
namespace {

constexpr std::string_view kDown = ".lora_a";
constexpr std::string_view kUp = ".lora_b";
constexpr std::string_view kWeight = ".weight";
constexpr std::string_view kTokens = "token_embd.weight";
constexpr const char* kAdvice = "it was probably made for another model";

using Index = std::map<std::string, const HostTensor*, std::less<>>;

Index index_of(const ModelFile& file) {
  Index index;
  for (const HostTensor& tensor : file.tensors) index.emplace(tensor.name, &tensor);
  return index;
}

void check_kind(const Metadata& adapter, const Metadata& model) {
  require(adapter.text("general.type") == "adapter" && adapter.text("adapter.type") == "lora",
          "this is no LoRA adapter: its general.type is not 'adapter', or its adapter.type not 'lora'");
  const std::string theirs = adapter.text("general.architecture").value_or("");
  const std::string ours = model.text("general.architecture").value_or("");
  require(theirs == ours, "the adapter is for a '{}' model, but this one is a '{}'", printable(theirs),
          printable(ours));
  require(adapter.find("adapter.alora.invocation_tokens") == nullptr,
          "the adapter applies only after certain tokens (activated LoRA), which is not implemented");
}

void check_shapes(const HostTensor& matrix, const HostTensor& down, const HostTensor& up) {
  const Shape& shape = matrix.shape;
  const int64_t rank = up.shape[0];
  const bool table = matrix.name == kTokens;
  const Shape down_shape = table ? Shape(rank, shape[1]) : Shape(shape[0], rank, shape[2]);
  const Shape up_shape(rank, shape[table ? 0 : 1], shape[2]);
  require(down.shape == down_shape && up.shape == up_shape && shape[3] == 1 && rank > 0,
          "its factors of {} have the shapes {} and {}, but the model's {} calls for {} and {}; {}", matrix.name,
          down.shape, up.shape, shape, down_shape, up_shape, kAdvice);
}

void add_product(std::vector<float>& matrix, const LowRank& product) {
  const std::vector<float> down = to_floats(product.down);
  const std::vector<float> up = to_floats(product.up);
  const int64_t inputs = product.down.shape[0];
  const int64_t rank = product.up.shape[0];
  for (int64_t row = 0; row < product.up.shape.rows(); ++row) {
    for (int64_t inner = 0; inner < rank; ++inner) {
      const float* factors = &down[(row / product.up.shape[1] * rank + inner) * inputs];
      const float factor = up[row * rank + inner];
      for (int64_t column = 0; column < inputs; ++column) matrix[row * inputs + column] += factor * factors[column];
    }
  }
}

class Adaptation {
 public:
  Adaptation(const ModelFile& model, const std::function<bool(const std::string&)>& stays_apart)
      : model_(model), base_(index_of(model)), stays_apart_(stays_apart) {}

  void add(const Adapter& adapter) try {
    check_kind(adapter.file.metadata, model_.metadata);
    require(!adapter.file.tensors.empty(), "the adapter has no tensors");
    const Index own = index_of(adapter.file);
    for (const auto& [name, tensor] : own) {
      require(tensor->type != Type::I32, "{} holds integers, not weights", printable(name));
      if (name.ends_with("_norm.weight")) {
        blend(*tensor, adapter.scale);
        continue;
      }
      require(name.ends_with(kDown) || name.ends_with(kUp), "its tensor {} is no LoRA factor", printable(name));
      const std::string matrix = name.substr(0, name.size() - kDown.size());
      const auto down = own.find(matrix + std::string(kDown));
      const auto up = own.find(matrix + std::string(kUp));
      require(down != own.end() && up != own.end(), "{} lacks its other factor", printable(name));
      if (tensor == up->second) add(base(matrix), *down->second, *tensor, adapter);
    }
  } catch (const Error& error) {
    fail("{}: {}", adapter.file.source, error.what());
  }

  AdaptedFile finish() && {
    AdaptedFile result{model_, std::move(products_)};
    for (HostTensor& tensor : result.file.tensors) {
      if (auto values = merged_.extract(tensor.name)) {
        tensor = make_f32_tensor(tensor.name, tensor.shape, std::move(values.mapped()));
      }
    }
    return result;
  }

 private:
  const HostTensor& base(const std::string& name) const {
    const auto found = base_.find(name);
    require(found != base_.end(), "it changes {}, which the model lacks; {}", printable(name), kAdvice);
    return *found->second;
  }

  std::vector<float>& merged(const HostTensor& tensor) {
    std::vector<float>& values = merged_[tensor.name];
    if (values.empty()) values = to_floats(tensor);
    return values;
  }

  // Some adapters bring whole norms that were trained with them.
  void blend(const HostTensor& trained, float scale) {
    const HostTensor& norm = base(trained.name);
    require(trained.shape == norm.shape, "its {} has the shape {}, but the model's has {}; {}", norm.name,
            trained.shape, norm.shape, kAdvice);
    const std::vector<float> from = to_floats(norm);
    const std::vector<float> to = to_floats(trained);
    std::vector<float>& values = merged(norm);
    for (size_t index = 0; index < values.size(); ++index) values[index] += scale * (to[index] - from[index]);
  }

  // NVFP4 leaves a factor for each matrix to a tensor of its own, which the model applies to the whole product.
  std::vector<float> outer_scales(const HostTensor& matrix) const {
    const auto found = base_.find(matrix.name.substr(0, matrix.name.rfind(kWeight)) + ".scale");
    const bool scaled =
        matrix.type == Type::NVFP4 && found != base_.end() && found->second->shape == Shape(matrix.shape[2]);
    return scaled ? to_floats(*found->second) : std::vector<float>(matrix.shape[2], 1);
  }

  void add(const HostTensor& matrix, const HostTensor& down, const HostTensor& up, const Adapter& adapter) {
    check_shapes(matrix, down, up);
    const double alpha = adapter.file.metadata.number("adapter.lora.alpha").value_or(0);
    const auto scale = static_cast<float>(adapter.scale * (alpha != 0 ? alpha / static_cast<double>(up.shape[0]) : 1));
    require(std::isfinite(scale), "adapter.lora.alpha is {}", alpha);
    const std::vector<float> outer = outer_scales(matrix);
    std::vector<float> values = to_floats(up);
    for (size_t index = 0; index < values.size(); ++index)
      values[index] *= scale / outer[index / (values.size() / outer.size())];
    LowRank product{down, make_f32_tensor(up.name, up.shape, std::move(values)), matrix.name == kTokens};
    // Other tables, and stacks of a matrix for each head, are not read through Weight::times.
    const WeightRole::Kind kind = WeightRole::of(matrix.name, true).kind;
    const bool multiplied =
        kind == WeightRole::Kind::experts || (kind != WeightRole::Kind::table && matrix.shape[2] == 1);
    if (product.of_table || (multiplied && stays_apart_(matrix.name))) {
      products_.emplace(matrix.name, std::move(product));
    } else {
      add_product(merged(matrix), product);
    }
  }

  const ModelFile& model_;
  Index base_;
  const std::function<bool(const std::string&)>& stays_apart_;
  std::multimap<std::string, LowRank> products_;
  std::map<std::string, std::vector<float>> merged_;
};

}  // namespace

AdaptedFile adapt(const ModelFile& model, std::span<const Adapter> adapters,
                  const std::function<bool(const std::string&)>& stays_apart) {
  Adaptation adaptation(model, stays_apart);
  for (const Adapter& adapter : adapters) adaptation.add(adapter);
  return std::move(adaptation).finish();
}

}  // namespace wayra
