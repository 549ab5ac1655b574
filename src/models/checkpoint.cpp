#include "models/checkpoint.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "models/sentence_modules.h"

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
    return name.ends_with(".weight") ? name : name + suffix;
  }
};

// Of a selection that must take each index once.
void require_covered(const HostTensor& tensor, int axis, int64_t selected) {
  require(selected == tensor.shape[axis], "{} has the shape {}, but config.json calls for {} along axis {}",
          tensor.name, tensor.shape, selected, axis);
}

// A bias has its outputs along the axis where a matrix has its inputs.
int output_axis(const HostTensor& tensor) { return tensor.shape.rank() == 1 || tensor.name.ends_with(".bias") ? 0 : 1; }

}  // namespace

Checkpoint::Checkpoint(Config config, std::string_view architecture, ModelFile& file)
    : config_(std::move(config)), architecture_(architecture), file_(file) {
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
    kept.push_back(output_axis(tensor) == 0 ? converted(tensor, Type::F32) : std::move(tensor));
  }
  file_.tensors = std::move(kept);
}

void Checkpoint::keep_language_model() {
  constexpr std::string_view kPart = "language_model.";
  const auto is_inside = [&](const HostTensor& tensor) { return tensor.name.find(kPart) != std::string::npos; };
  if (std::ranges::none_of(file_.tensors, is_inside)) return;
  drop_if([&](const HostTensor& tensor) { return !is_inside(tensor) && !tensor.name.starts_with("lm_head."); });
  for (HostTensor& tensor : file_.tensors) {
    if (is_inside(tensor)) tensor.name.erase(0, tensor.name.find(kPart) + kPart.size());
  }
}

void Checkpoint::stack_experts() {
  constexpr std::string_view kPart = ".experts.";
  std::map<std::string, std::map<int64_t, HostTensor>> stacks;
  drop_if([&](const HostTensor& tensor) {
    const size_t place = tensor.name.find(kPart);
    if (place == std::string::npos) return false;
    const std::string_view rest = std::string_view(tensor.name).substr(place + kPart.size());
    int64_t expert = 0;
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), expert);
    if (error != std::errc{} || *end != '.') return false;
    return stacks[tensor.name.substr(0, place + kPart.size()) + (end + 1)].emplace(expert, tensor).second;
  });
  for (const auto& [name, numbered] : stacks) {
    std::vector<HostTensor> experts;
    for (const auto& [expert, tensor] : numbered) {
      require(expert == std::ssize(experts), "expert {} of {} is missing", experts.size(), printable(name));
      experts.push_back(tensor);
    }
    file_.tensors.emplace_back(stack(experts, 2)).name = name;
  }
}

void Checkpoint::change(std::string_view name, const Edit& edit) {
  for (HostTensor& tensor : file_.tensors) {
    if (NameParts(tensor.name).pattern == name) tensor = edit(tensor);
  }
}

void Checkpoint::derive(std::string_view name, std::string_view new_name, const Edit& edit) {
  for (size_t index = 0, count = file_.tensors.size(); index < count; ++index) {
    const NameParts source(file_.tensors[index].name);
    if (source.pattern == name)
      file_.tensors.emplace_back(edit(file_.tensors[index])).name = source.with_pattern(new_name);
  }
}

void Checkpoint::split(std::string_view name, const std::vector<Part>& parts) {
  for (HostTensor& stored : std::exchange(file_.tensors, {})) {
    const HostTensor tensor = std::move(stored);  // so that each is freed once it is copied
    const NameParts whole(tensor.name);
    if (whole.pattern != name) {
      add(tensor);
      continue;
    }
    int64_t selected = 0;
    for (const Part& part : parts) {
      selected += count_selected(part.outputs);
      file_.tensors.emplace_back(select(tensor, output_axis(tensor), part.outputs)).name =
          whole.with_pattern(part.name);
    }
    require_covered(tensor, output_axis(tensor), selected);
  }
}

void Checkpoint::reorder(std::string_view name, int axis, const Selection& order) {
  change(name, [&](const HostTensor& tensor) {
    require_covered(tensor, axis, count_selected(order));
    return select(tensor, axis, order);
  });
}

void Checkpoint::transpose(std::string_view name) {
  change(name, [](const HostTensor& tensor) { return output_axis(tensor) == 1 ? transposed(tensor) : tensor; });
}

void Checkpoint::interleave_head_halves(std::string_view name, int64_t head_size) {
  change(name, [&](const HostTensor& tensor) {
    const int64_t outputs = tensor.shape[output_axis(tensor)];
    require(head_size % 2 == 0 && outputs % head_size == 0, "{} {} does not hold heads of {} in two halves",
            tensor.name, tensor.shape, head_size);
    Selection pairs;
    for (int64_t head = 0; head < outputs; head += head_size) {
      for (int64_t pair = 0; pair < head_size / 2; ++pair) pairs.push_back({head + pair, 1, 2, head_size / 2});
    }
    return select(tensor, output_axis(tensor), pairs);
  });
}

void Checkpoint::widen(std::string_view name) {
  change(name, [](const HostTensor& tensor) { return converted(tensor, Type::F32); });
}

void Checkpoint::add_one_to_norms(std::string_view except) {
  for (HostTensor& tensor : file_.tensors) {
    if (!tensor.name.ends_with("_norm.weight") || NameParts(tensor.name).pattern == except) continue;
    std::vector<float> values = to_floats(tensor);
    for (float& value : values) value += 1;
    tensor = make_f32_tensor(tensor.name, tensor.shape, std::move(values));
  }
}

void Checkpoint::drop_if(const std::function<bool(const HostTensor&)>& unwanted) {
  std::erase_if(file_.tensors, unwanted);
}

void Checkpoint::drop(std::string_view name) {
  drop_if([&](const HostTensor& tensor) { return NameParts(tensor.name).pattern == name; });
}

void Checkpoint::tie_output() {
  const auto output = std::ranges::find(file_.tensors, "output.weight", &HostTensor::name);
  const auto embedding = std::ranges::find(file_.tensors, "token_embd.weight", &HostTensor::name);
  const auto none = file_.tensors.end();
  if (!config_.flag("tie_word_embeddings", false)) {
    require(output != none, "the tensor lm_head.weight is missing, and config.json does not set tie_word_embeddings");
  } else if (output != none && embedding != none && output->type == embedding->type &&
             output->shape == embedding->shape &&
             std::memcmp(output->bytes.data(), embedding->bytes.data(), output->bytes.size()) == 0) {
    file_.tensors.erase(output);
  }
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
