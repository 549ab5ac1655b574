#include "hub/selection.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <optional>

#include "base/ascii.h"
#include "base/error.h"
#include "base/printable.h"
#include "formats/safetensors.h"

namespace wayra::hub {
namespace {

constexpr size_t kNone = std::string::npos;
constexpr std::string_view kExtension = ".gguf";
constexpr std::string_view kSplitPattern = "-#####-of-#####";

// The hub's rule. It also keeps the name from reaching outside the cache, or into another repository's folder.
bool is_name(std::string_view part) {
  constexpr size_t kMaxLength = 96;
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !part.empty() && part.size() <= kMaxLength && std::ranges::all_of(part, allowed) && part.find("--") == kNone &&
         part.find("..") == kNone && !part.starts_with('.') && !part.starts_with('-');
}

std::string_view leaf_of(std::string_view name) { return name.substr(name.rfind('/') + 1); }

// Repositories also hold projectors, draft heads and importance matrices in GGUF files.
bool is_gguf_model(const std::string& name) {
  const std::string leaf = lower_case(leaf_of(name));
  constexpr std::string_view kOthers[] = {"mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-"};
  return leaf.ends_with(kExtension) &&
         std::ranges::none_of(kOthers, [&](std::string_view word) { return leaf.find(word) != kNone; });
}

// The names of all the splits of the model that `name` belongs to.
std::vector<std::string> splits_of(const std::string& name, const std::set<std::string>& names) {
  const size_t tail = kSplitPattern.size() + kExtension.size();
  if (name.size() < tail) return {name};
  const size_t start = name.size() - tail;
  const auto matches = [](char wanted, char c) { return wanted == '#' ? c >= '0' && c <= '9' : wanted == c; };
  if (!std::equal(kSplitPattern.begin(), kSplitPattern.end(), name.data() + start, matches)) return {name};
  const size_t count_start = start + kSplitPattern.rfind('-') + 1;
  std::vector<std::string> splits;
  for (int index = 1; index <= std::max(1, std::stoi(name.substr(count_start))); ++index) {
    splits.push_back(fmt::format("{}-{:05}-of-{}", name.substr(0, start), index, name.substr(count_start)));
    require(names.contains(splits.back()), "the split {} is missing", printable(splits.back()));
  }
  return splits;
}

// As a whole word, so that F16 is not found in BF16, nor Q4_K in Q4_K_M.
bool has_tag(const std::string& name, const std::string& tag, std::string_view separators) {
  const std::string padded = '/' + lower_case(name) + '.';
  for (size_t at = padded.find(tag, 1); at != kNone; at = padded.find(tag, at + 1)) {
    const char after = padded[at + tag.size()];
    if (separators.find(padded[at - 1]) != kNone && (after == '.' || after == '-')) return true;
  }
  return false;
}

std::optional<std::string> find_quant(const std::vector<std::string>& models, const std::string& quant) {
  for (const std::string& name : models) {
    if (equal_ignoring_case(leaf_of(name), quant)) return name;
  }
  // model_q4_0.gguf counts too, but only where llama.cpp's rule finds nothing.
  for (const std::string_view separators : {"-./", "_"}) {
    for (const std::string& name : models) {
      if (has_tag(name, lower_case(quant), separators)) return name;
    }
  }
  return std::nullopt;
}

std::string choose_gguf(const std::vector<std::string>& models, const std::string& quant) {
  if (quant.empty()) return find_quant(models, "Q4_K_M").value_or(find_quant(models, "Q8_0").value_or(models[0]));
  if (const std::optional<std::string> found = find_quant(models, quant)) return *found;
  constexpr size_t kMaxListBytes = 2000;
  fail("no GGUF file is {}; there are: {}", quant,
       printable(fmt::format("{}", fmt::join(models, ", ")), kMaxListBytes));
}

// sentence-transformers names a module's folder after its place and its class: 1_Pooling.
bool is_pooling_config(const std::string& name) {
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) != 0 &&
         name.substr(1) == "_Pooling/config.json";
}

Selection select_safetensors(const std::set<std::string>& names, const FileOpener& open) {
  const std::string single = "model.safetensors";
  const std::string index = "model.safetensors.index.json";
  require(names.contains(single) || names.contains(index), "there is neither a GGUF model nor a {}", single);
  require(names.contains("config.json"), "there are safetensors weights, but no config.json");
  Selection selection;
  for (const char* name :
       {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "tokenizer.model",
        "special_tokens_map.json", "added_tokens.json", "vocab.json", "vocab.txt", "merges.txt", "chat_template.jinja",
        "chat_template.json", "modules.json", "sentence_bert_config.json"}) {
    if (names.contains(name)) selection.files.emplace_back(name);
  }
  std::ranges::copy_if(names, std::back_inserter(selection.files), is_pooling_config);
  selection.files.push_back(names.contains(single) ? single : index);
  if (names.contains(single)) return selection;
  for (const std::string& shard : safetensors::listed_shards(open(index))) {
    require(names.contains(shard), "the shard {} is missing", printable(shard));
    selection.files.push_back(shard);
  }
  return selection;
}

}  // namespace

Spec Spec::parse(std::string_view text) {
  const size_t colon = text.find(':');
  const std::string_view repository = text.substr(0, colon);
  const std::string_view quant = colon == kNone ? "" : text.substr(colon + 1);
  const size_t slash = repository.find('/');
  require(slash != kNone && is_name(repository.substr(0, slash)) && is_name(repository.substr(slash + 1)) &&
              (colon == kNone || is_name(quant)),
          "'{}' is not of the form owner/name or owner/name:quant", printable(text));
  return {std::string(repository), std::string(quant)};
}

Selection select_files(const std::set<std::string>& names, const std::string& quant, const FileOpener& open) {
  std::vector<std::string> models;
  std::ranges::copy_if(names, std::back_inserter(models), is_gguf_model);
  if (models.empty()) {
    require(quant.empty(),
            "there is no GGUF model to pick :{0} from; leave it out to get the safetensors weights, which "
            "`wayra quantize FOLDER OUT.gguf {0}` converts, or name a repository of GGUF files",
            quant);
    return select_safetensors(names, open);
  }
  const std::vector<std::string> splits = splits_of(choose_gguf(models, quant), names);
  return {splits, splits[0]};
}

}  // namespace wayra::hub
