#include "models/checkpoint.h"

#include <algorithm>
#include <cstring>
#include <numbers>

#include "base/error.h"
#include "base/printable.h"
#include "models/rope_scaling.h"
#include "models/sentence_modules.h"
#include "models/weights.h"

namespace wayra {
namespace {

// "blk.3.attn_q.weight" is {"blk.#.attn_q", "3", ".weight"}.
struct NameParts {
  std::string pattern, layer, suffix;

  explicit NameParts(std::string_view name) : pattern(name) {
    if (name.ends_with(".weight") || name.ends_with(".bias")) suffix = name.substr(name.rfind('.'));
    if (name.ends_with(".gamma")) suffix = ".weight";  // the first BERT checkpoints' words for a norm's
    if (name.ends_with(".beta")) suffix = ".bias";
    if (!suffix.empty()) pattern.resize(name.rfind('.'));
    constexpr std::string_view kDigits = "0123456789";
    if (const size_t first = pattern.find_first_of(kDigits); first != std::string::npos) {
      layer = pattern.substr(first, pattern.find_first_not_of(kDigits, first) - first);
      pattern.replace(first, layer.size(), "#");
    }
  }

  std::string with_pattern(std::string_view other) const {
    std::string name(other);
    if (const size_t place = name.find('#'); place != std::string::npos) name.replace(place, 1, layer);
    return name + suffix;
  }
};

// Gives `tensor` bytes of its own, which `fill(from, to)` writes.
template <class Fill>
void rewrite(HostTensor& tensor, const Fill& fill) {
  const size_t bytes = tensor.bytes.size();
  const std::shared_ptr<std::byte[]> copy(new std::byte[bytes]);
  fill(tensor.bytes.data(), copy.get());
  tensor = {tensor.name, tensor.type, tensor.shape, {copy.get(), bytes}, copy};
}

template <size_t kBytes>
void transpose_elements(const std::byte* from, std::byte* to, int64_t columns, int64_t rows) {
  constexpr int64_t kBand = 16;  // rows read side by side, so that each write fills a cache line
  for (int64_t first = 0; first < rows; first += kBand) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < std::min(first + kBand, rows); ++row) {
        std::memcpy(to + (column * rows + row) * kBytes, from + (row * columns + column) * kBytes, kBytes);
      }
    }
  }
}

// Llama 3 stretches slow pairs fully and fast ones not at all, and blends those between.
HostTensor llama3_divisors(const Config& rope, double base, int64_t head_size, uint32_t context) {
  const double factor = rope.number("factor");
  const double slow = rope.number("low_freq_factor");
  const double fast = rope.number("high_freq_factor");
  const double original = rope.count("original_max_position_embeddings", context);
  std::vector<float> divisors;
  for (int64_t pair = 0; pair < head_size / 2; ++pair) {
    const double turns = original * rope_frequency(base, pair, head_size) / (2 * std::numbers::pi);
    const double kept = turns <= slow ? 0 : std::min((turns - slow) / (fast - slow), 1.0);
    divisors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
  }
  return make_f32_tensor("rope_freqs.weight", head_size / 2, std::move(divisors));
}

}  // namespace

Checkpoint::Checkpoint(const Config& config, std::string_view architecture, ModelFile& file)
    : config_(config), architecture_(architecture), file_(file) {
  file.metadata.set("general.architecture", std::string(architecture));
}

void Checkpoint::set(std::string_view key, uint32_t value) { set_value(key, value); }
void Checkpoint::set(std::string_view key, double value) { set_value(key, static_cast<float>(value)); }

void Checkpoint::set_value(std::string_view key, Metadata::Value value) {
  file_.metadata.set(fmt::format("{}.{}", architecture_, key), std::move(value));
}

void Checkpoint::set_token_types(uint32_t count) { file_.metadata.set("tokenizer.ggml.token_type_count", count); }

void Checkpoint::rename_tensors(std::string_view prefix, std::span<const Rename> renames) {
  std::vector<HostTensor> kept;
  for (HostTensor& tensor : file_.tensors) {
    const NameParts parts(std::string_view(tensor.name).substr(tensor.name.starts_with(prefix) ? prefix.size() : 0));
    const auto rename = std::ranges::find(renames, parts.pattern, &Rename::from);
    if (rename == renames.end())
      fail("the tensor {} has no place in a {} model", printable(tensor.name), architecture_);
    if (rename->to.empty()) continue;
    require(tensor.type != Type::I32, "{} holds integers, not weights", tensor.name);
    tensor.name = parts.with_pattern(rename->to);
    kept.push_back(tensor.shape.rank() == 1 && tensor.type != Type::F32
                       ? make_f32_tensor(tensor.name, tensor.shape, to_floats(tensor))
                       : std::move(tensor));
  }
  file_.tensors = std::move(kept);
}

void Checkpoint::transpose(std::string_view name) {
  for (HostTensor& tensor : file_.tensors) {
    if (NameParts(tensor.name).pattern != name || tensor.shape.rank() != 2) continue;
    const auto move = type_info(tensor.type).bytes == 2 ? transpose_elements<2> : transpose_elements<4>;
    rewrite(tensor, [&](const std::byte* from, std::byte* to) { move(from, to, tensor.shape[0], tensor.shape[1]); });
    std::swap(tensor.shape[0], tensor.shape[1]);
  }
}

void Checkpoint::interleave_head_halves(std::string_view name, int64_t head_size) {
  for (HostTensor& tensor : file_.tensors) {
    if (NameParts(tensor.name).pattern != name) continue;
    const int64_t outputs = tensor.shape[tensor.shape.rank() - 1];
    require(head_size % 2 == 0 && outputs % head_size == 0, "{} {} does not hold heads of {} in two halves",
            tensor.name, tensor.shape, head_size);
    const size_t bytes = tensor.bytes.size() / outputs;
    rewrite(tensor, [&](const std::byte* from, std::byte* to) {
      for (int64_t output = 0; output < outputs; ++output) {
        const int64_t within = output % head_size;
        const int64_t source = output - within + within % 2 * (head_size / 2) + within / 2;
        std::memcpy(to + output * bytes, from + source * bytes, bytes);
      }
    });
  }
}

void Checkpoint::widen(std::string_view name) {
  for (HostTensor& tensor : file_.tensors) {
    if (tensor.type == Type::F32 || NameParts(tensor.name).pattern != name) continue;
    tensor = make_f32_tensor(tensor.name, tensor.shape, to_floats(tensor));
  }
}

void Checkpoint::drop(std::string_view name) {
  std::erase_if(file_.tensors, [&](const HostTensor& tensor) { return NameParts(tensor.name).pattern == name; });
}

void Checkpoint::tie_output(bool by_default) {
  const auto output = std::ranges::find(file_.tensors, "output.weight", &HostTensor::name);
  const auto embedding = std::ranges::find(file_.tensors, "token_embd.weight", &HostTensor::name);
  const auto none = file_.tensors.end();
  if (!config_.flag("tie_word_embeddings", by_default)) {
    require(output != none, "the tensor lm_head.weight is missing, and config.json does not set tie_word_embeddings");
  } else if (output != none && embedding != none && output->type == embedding->type &&
             output->shape == embedding->shape &&
             std::memcmp(output->bytes.data(), embedding->bytes.data(), output->bytes.size()) == 0) {
    file_.tensors.erase(output);
  }
}

void Checkpoint::convert_rope(int64_t head_size, uint32_t context) {
  const Config rope = config_.object(config_.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  for (const Config* place : {&config_, &rope}) {
    if (place->number("partial_rotary_factor", 1) != 1) place->refuse("partial_rotary_factor");
  }
  for (const char* key : {"mrope_section", "full_attention", "sliding_attention"}) {
    if (rope.has(key)) rope.refuse(key);
  }
  const double base = rope.number("rope_theta", config_.number("rope_theta", 10000));
  set("rope.freq_base", base);

  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  if (type == "llama3") {
    file_.tensors.push_back(llama3_divisors(rope, base, head_size, context));
  } else if (type == "linear") {
    set_value("rope.scaling.type", type);
    set("rope.scaling.factor", rope.number("factor"));
  } else if (type == "yarn") {
    set_value("rope.scaling.type", type);
    convert_yarn(rope, context);
  } else if (type != "default") {
    rope.refuse(type_key);
  }
}

void Checkpoint::convert_yarn(const Config& rope, uint32_t context) {
  constexpr const char* kOriginal = "original_max_position_embeddings";
  const uint32_t original = config_.count(kOriginal, rope.count(kOriginal, context));
  const double factor = rope.number("factor", static_cast<double>(context) / original);
  set("rope.scaling.factor", factor);
  set("rope.scaling.original_context_length", original);
  if (rope.has("beta_fast")) set("rope.scaling.yarn_beta_fast", rope.number("beta_fast"));
  if (rope.has("beta_slow")) set("rope.scaling.yarn_beta_slow", rope.number("beta_slow"));
  if (!rope.flag("truncate", true)) set_value("rope.scaling.yarn_truncate", false);

  // GGUF holds the magnitude as a multiple of the usual one.
  const double usual = yarn_magnitude(factor);
  const double above = rope.number("mscale", 0);
  const double below = rope.number("mscale_all_dim", 0);
  const double implied =
      above != 0 && below != 0 ? yarn_magnitude(factor, above) / yarn_magnitude(factor, below) : usual;
  const double magnitude = rope.number("attention_factor", implied);
  if (magnitude != usual) set("rope.scaling.attn_factor", magnitude / usual);
}

void Checkpoint::convert_classifier() {
  const Config names = config_.object("id2label");
  std::vector<std::string> labels;
  while (names.has(std::to_string(labels.size()))) labels.push_back(names.text(std::to_string(labels.size())));
  if (labels.empty()) labels = {"LABEL_0", "LABEL_1"};
  set_value("classifier.output_labels", std::move(labels));
  set("pooling_type", static_cast<uint32_t>(Pooling::rank));
}

void Checkpoint::convert_sentence_modules() {
  const std::optional<SentenceModules> modules = read_sentence_modules(file_.source);
  if (!modules) return;
  set("pooling_type", static_cast<uint32_t>(modules->pooling));
  if (!modules->normalized) set_value("normalize_embeddings", false);
}

}  // namespace wayra
