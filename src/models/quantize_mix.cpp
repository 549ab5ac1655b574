#include "models/quantize_mix.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/ascii.h"
#include "base/error.h"
#include "base/printable.h"

namespace wayra {
namespace {

using Boost = Mix::Boost;

constexpr std::array kMixes{
    Mix{"F32", 0, Type::F32},
    Mix{"F16", 1, Type::F16},
    Mix{"BF16", 32, Type::BF16},
    Mix{"Q8_0", 7, Type::Q8_0},
    Mix{"Q4_0", 2, Type::Q4_0},
    Mix{"Q4_1", 3, Type::Q4_1},
    Mix{"Q5_0", 8, Type::Q5_0},
    Mix{"Q5_1", 9, Type::Q5_1},
    Mix{"Q4_K_S", 14, Type::Q4_K, Boost::First},
    Mix{"Q4_K_M", 15, Type::Q4_K, Boost::Spread},
    Mix{"Q4_K", 15, Type::Q4_K, Boost::Spread},
    Mix{"Q5_K_S", 16, Type::Q5_K},
    Mix{"Q5_K_M", 17, Type::Q5_K, Boost::Spread},
    Mix{"Q5_K", 17, Type::Q5_K, Boost::Spread},
    Mix{"Q6_K", 18, Type::Q6_K},
};

enum class Role : uint8_t { Kept, Embedding, Output, Key, Value, AttentionOutput, Down, Plain };

// Only these are quantized. Any other tensor may feed an op that takes no quantized operand.
constexpr std::array<std::pair<std::string_view, Role>, 16> kRoles{{
    {"token_embd.weight", Role::Embedding},
    {"output.weight", Role::Output},
    {"attn_q.weight", Role::Plain},
    {"attn_k.weight", Role::Key},
    {"attn_v.weight", Role::Value},
    {"attn_qkv.weight", Role::Value},
    {"attn_output.weight", Role::AttentionOutput},
    {"ffn_gate.weight", Role::Plain},
    {"ffn_up.weight", Role::Plain},
    {"ffn_down.weight", Role::Down},
    {"ffn_gate_exps.weight", Role::Plain},
    {"ffn_up_exps.weight", Role::Plain},
    {"ffn_down_exps.weight", Role::Down},
    {"ffn_gate_shexp.weight", Role::Plain},
    {"ffn_up_shexp.weight", Role::Plain},
    {"ffn_down_shexp.weight", Role::Down},
}};

struct Place {
  Role role = Role::Kept;
  int64_t layer = 0;
};

Place place_of(const HostTensor& tensor) {
  if (tensor.shape.rank() < 2 || tensor.type == Type::I32) return {};
  constexpr std::string_view kLayerPrefix = "blk.";
  std::string_view name = tensor.name;
  uint32_t layer = 0;
  if (name.starts_with(kLayerPrefix)) {
    name.remove_prefix(kLayerPrefix.size());
    std::from_chars(name.data(), name.data() + name.size(), layer);
    name.remove_prefix(name.find('.') + 1);
  }
  for (const auto& [known, role] : kRoles) {
    if (known == name) return {role, layer};
  }
  return {};
}

// What the rules ask about the model as a whole.
struct Traits {
  int64_t layers = 0;
  bool tied_output = true;
  bool eight_experts = false;  // attention is a small share of such a model, so more bits for it cost little
  bool narrow_values = false;  // a 70B model, whose value projections are an eighth the size of the others
};

Traits traits_of(const ModelFile& model) {
  Traits traits;
  int64_t query_size = 0;
  int64_t value_size = 0;
  for (const HostTensor& tensor : model.tensors) {
    const Place place = place_of(tensor);
    traits.layers = std::max(traits.layers, place.layer + 1);
    if (place.role == Role::Output) traits.tied_output = false;
    if (place.role == Role::AttentionOutput) query_size = tensor.shape[0];
    if (place.role == Role::Value) value_size = tensor.shape[1];
  }
  const std::string family = model.metadata.text("general.architecture").value_or("");
  traits.eight_experts = model.metadata.integer(family + ".expert_count") == 8;
  traits.narrow_values = traits.layers == 80 && value_size < query_size;
  return traits;
}

Type boosted(const Mix& mix, const Place& place, int64_t layers) {
  const int64_t eighth = layers / 8;
  if (mix.boost == Boost::First && place.layer < (place.role == Role::Value ? 4 : eighth)) return Type::Q5_K;
  const bool is_outer = place.layer < eighth || place.layer >= 7 * layers / 8;
  if (mix.boost == Boost::Spread && (is_outer || (place.layer - eighth) % 3 == 2)) return Type::Q6_K;
  return mix.type;
}

Type mixed_type(const Mix& mix, const Place& place, const Traits& traits) {
  switch (place.role) {
    case Role::Output:
      return mix.type == Type::Q8_0 ? Type::Q8_0 : Type::Q6_K;
    case Role::Key:
      return traits.eight_experts ? Type::Q8_0 : mix.type;
    case Role::Value: {
      if (traits.eight_experts) return Type::Q8_0;
      const Type type = boosted(mix, place, traits.layers);
      return traits.narrow_values && type == Type::Q4_K ? Type::Q5_K : type;
    }
    case Role::AttentionOutput:
      return traits.eight_experts && mix.type == Type::Q4_K ? Type::Q5_K : mix.type;
    case Role::Down:
      return boosted(mix, place, traits.layers);
    default:
      return mix.type;
  }
}

// A type with shorter blocks and no fewer bits, where rows do not hold whole blocks of `type`.
Type fit_to_rows(Type type, int64_t row_length) {
  if (row_length % type_info(type).block == 0) return type;
  if (type == Type::Q4_K) return fit_to_rows(Type::Q5_0, row_length);
  if (type == Type::Q5_K) return fit_to_rows(Type::Q5_1, row_length);
  if (type == Type::Q6_K) return fit_to_rows(Type::Q8_0, row_length);
  return Type::F16;
}

Type choose_type(const HostTensor& tensor, const Mix& mix, const MixOptions& options, const Traits& traits) {
  Place place = place_of(tensor);
  if (place.role == Role::Kept || (place.role == Role::Output && options.leave_output)) return tensor.type;
  if (place.role == Role::Embedding && options.embedding_type) return *options.embedding_type;
  const bool is_mixed = is_quantized(mix.type) && !options.pure;
  if (place.role == Role::Embedding && traits.tied_output && is_mixed) place.role = Role::Output;
  if (place.role == Role::Output && options.output_type) return *options.output_type;
  return is_mixed ? mixed_type(mix, place, traits) : mix.type;
}

}  // namespace

Mix find_mix(std::string_view name) {
  for (const Mix& mix : kMixes) {
    if (equal_ignoring_case(mix.name, name) || std::to_string(mix.file_type) == name) return mix;
  }
  fail("{} is not a supported mix; use one of {}", printable(name), mix_names());
}

std::string mix_names() {
  std::string names;
  for (const Mix& mix : kMixes) names.append(names.empty() ? "" : ", ").append(mix.name);
  return names;
}

std::vector<Type> choose_types(const ModelFile& model, const Mix& mix, const MixOptions& options) {
  const Traits traits = traits_of(model);
  std::vector<Type> types;
  types.reserve(model.tensors.size());
  for (const HostTensor& tensor : model.tensors) {
    types.push_back(fit_to_rows(choose_type(tensor, mix, options, traits), tensor.shape[0]));
  }
  return types;
}

}  // namespace wayra
