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
    Mix{"Q4_0", 2, Type::Q4_0, Boost::Symmetric},
    Mix{"Q4_1", 3, Type::Q4_1},
    Mix{"Q5_0", 8, Type::Q5_0, Boost::Symmetric},
    Mix{"Q5_1", 9, Type::Q5_1},
    Mix{"Q2_K_S", 21, Type::Q2_K, Boost::Q2_K_S},
    Mix{"Q2_K", 10, Type::Q2_K, Boost::Q2_K},
    Mix{"Q3_K_S", 11, Type::Q3_K},
    Mix{"Q3_K_M", 12, Type::Q3_K, Boost::Q3_K_M},
    Mix{"Q3_K", 12, Type::Q3_K, Boost::Q3_K_M},
    Mix{"Q3_K_L", 13, Type::Q3_K, Boost::Q3_K_L},
    Mix{"Q4_K_S", 14, Type::Q4_K, Boost::Q4_K_S},
    Mix{"Q4_K_M", 15, Type::Q4_K, Boost::Spread},
    Mix{"Q4_K", 15, Type::Q4_K, Boost::Spread},
    Mix{"Q5_K_S", 16, Type::Q5_K},
    Mix{"Q5_K_M", 17, Type::Q5_K, Boost::Spread},
    Mix{"Q5_K", 17, Type::Q5_K, Boost::Spread},
    Mix{"Q6_K", 18, Type::Q6_K},
    Mix{"IQ4_NL", 25, Type::IQ4_NL, Boost::IQ4},
    Mix{"IQ4_XS", 30, Type::IQ4_XS, Boost::IQ4},
};

enum class Role : uint8_t { Kept, Embedding, Output, Key, Value, AttentionOutput, Down, Plain };

// Only these are quantized. Any other tensor may feed an op that takes no quantized operand.
constexpr std::pair<std::string_view, Role> kRoles[] = {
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
    {"per_layer_token_embd.weight", Role::Embedding},
    {"attn_qkv_gate.weight", Role::Value},
    {"attn_kv_b.weight", Role::Value},
    {"attn_gate.weight", Role::Plain},
    {"attn_q_a.weight", Role::Plain},
    {"attn_q_b.weight", Role::Plain},
    {"attn_kv_a_mqa.weight", Role::Plain},
    {"attn_k_b.weight", Role::Plain},
    {"attn_v_b.weight", Role::Plain},
    {"ssm_in.weight", Role::Plain},
    {"ssm_out.weight", Role::Plain},
    {"ssm_alpha.weight", Role::Plain},
    {"ssm_beta.weight", Role::Plain},
    {"ssm_ba.weight", Role::Plain},
    {"ssm_beta_alpha.weight", Role::Plain},
    {"ffn_gate_up_exps.weight", Role::Plain},
    {"inp_gate.weight", Role::Plain},
    {"proj.weight", Role::Plain},
};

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
  bool eight_experts = false;     // attention is a small share of such a model, so more bits for it cost little
  int64_t queries_per_value = 1;  // value projections are so many times smaller than the others
  bool has_imatrix = false;
};

// Some families give a count for each layer.
int64_t first_count(const Metadata& metadata, const std::string& key) {
  const Metadata::Value* value = metadata.find(key);
  if (value == nullptr) return 0;
  if (!std::visit([]<class T>(const T& /*held*/) { return kIsArray<T>; }, *value)) return *metadata.integer(key);
  const std::vector<int64_t> counts = *metadata.integers(key);
  return counts.empty() ? 0 : counts.front();
}

Traits traits_of(const ModelFile& model, const MixOptions& options) {
  Traits traits{.has_imatrix = options.imatrix.has_value()};
  for (const HostTensor& tensor : model.tensors) {
    const Place place = place_of(tensor);
    traits.layers = std::max(traits.layers, place.layer + 1);
    if (place.role == Role::Output) traits.tied_output = false;
  }
  const std::string family = model.metadata.text("general.architecture").value_or("");
  traits.eight_experts = model.metadata.integer(family + ".expert_count") == 8;
  if (const int64_t value_heads = first_count(model.metadata, family + ".attention.head_count_kv"); value_heads > 0) {
    traits.queries_per_value = first_count(model.metadata, family + ".attention.head_count") / value_heads;
  }
  return traits;
}

// The outer eighths, and every third layer between.
bool is_spread_layer(int64_t layer, int64_t layers) {
  return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

Type value_type(const Mix& mix, int64_t layer, const Traits& traits) {
  const bool is_small = traits.queries_per_value >= 4;
  switch (mix.boost) {
    case Boost::Q2_K_S:
      return is_small ? Type::Q4_K : mix.type;
    case Boost::Q2_K:
      return is_small ? Type::Q4_K : Type::Q3_K;
    case Boost::Q3_K_M:
      return layer < 2 ? Type::Q5_K : Type::Q4_K;
    case Boost::Q3_K_L:
      return Type::Q5_K;
    case Boost::Q4_K_S:
      return layer < 4 ? Type::Q5_K : mix.type;
    case Boost::Spread:
      return is_spread_layer(layer, traits.layers) ? Type::Q6_K : mix.type;
    case Boost::IQ4:
      return is_small ? Type::Q5_K : mix.type;
    default:
      return mix.type;
  }
}

Type down_type(const Mix& mix, int64_t layer, const Traits& traits) {
  const bool is_early = layer < traits.layers / 8;
  switch (mix.boost) {
    case Boost::Q2_K_S:
      return is_early ? Type::Q4_K : mix.type;
    case Boost::Q2_K:
      return Type::Q3_K;
    case Boost::Q3_K_M:
      return layer < traits.layers / 16 ? Type::Q5_K : Type::Q4_K;
    case Boost::Q3_K_L:
      return Type::Q5_K;
    case Boost::Q4_K_S:
      return is_early ? Type::Q5_K : mix.type;
    case Boost::Spread:
      return is_spread_layer(layer, traits.layers) ? Type::Q6_K : mix.type;
    case Boost::IQ4:
      return is_early && !traits.has_imatrix ? Type::Q5_K : mix.type;
    case Boost::Symmetric:
      return !is_early || !traits.has_imatrix ? mix.type : mix.type == Type::Q4_0 ? Type::Q4_1 : Type::Q5_1;
    default:
      return mix.type;
  }
}

Type attention_output_type(const Mix& mix, const Traits& traits) {
  if (traits.eight_experts) {
    const bool is_raised = mix.boost == Boost::Q2_K || mix.boost == Boost::IQ4 || mix.type == Type::Q4_K ||
                           (mix.type == Type::Q3_K && mix.boost != Boost::Q3_K_L);
    return is_raised ? Type::Q5_K : mix.type;
  }
  if (mix.boost == Boost::Q2_K) return Type::Q3_K;
  if (mix.boost == Boost::Q3_K_M) return Type::Q4_K;
  return mix.boost == Boost::Q3_K_L ? Type::Q5_K : mix.type;
}

Type mixed_type(const Mix& mix, const Place& place, const Traits& traits) {
  switch (place.role) {
    case Role::Output:
      return mix.type == Type::Q8_0 ? Type::Q8_0 : Type::Q6_K;
    case Role::Key:
      return traits.eight_experts ? Type::Q8_0 : mix.type;
    case Role::Value: {
      if (traits.eight_experts) return Type::Q8_0;
      const Type type = value_type(mix, place.layer, traits);
      const bool is_70b = traits.layers == 80 && traits.queries_per_value > 1;
      return is_70b && (type == Type::Q3_K || type == Type::Q4_K) ? Type::Q5_K : type;
    }
    case Role::AttentionOutput:
      return attention_output_type(mix, traits);
    case Role::Down:
      return down_type(mix, place.layer, traits);
    default:
      return mix.type;
  }
}

// A type with shorter blocks and no fewer bits, where rows do not hold whole blocks of `type`.
Type fit_to_rows(Type type, int64_t row_length) {
  if (row_length % type_info(type).block == 0) return type;
  if (type == Type::Q2_K || type == Type::Q3_K) return fit_to_rows(Type::Q4_0, row_length);
  if (type == Type::IQ4_XS) return fit_to_rows(Type::IQ4_NL, row_length);
  if (type == Type::Q4_K) return fit_to_rows(Type::Q5_0, row_length);
  if (type == Type::Q5_K) return fit_to_rows(Type::Q5_1, row_length);
  if (type == Type::Q6_K) return fit_to_rows(Type::Q8_0, row_length);
  return Type::F16;
}

Type choose_type(const HostTensor& tensor, const Mix& mix, const MixOptions& options, const Traits& traits) {
  Place place = place_of(tensor);
  if (place.role == Role::Kept || (place.role == Role::Output && options.leave_output)) return tensor.type;
  // Models that come in MXFP4 were trained in it.
  if (tensor.type == Type::MXFP4 && !options.allow_requantize) return tensor.type;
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
  const Traits traits = traits_of(model, options);
  std::vector<Type> types;
  types.reserve(model.tensors.size());
  for (const HostTensor& tensor : model.tensors) {
    types.push_back(fit_to_rows(choose_type(tensor, mix, options, traits), tensor.shape[0]));
  }
  return types;
}

}  // namespace wayra
