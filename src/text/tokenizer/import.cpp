#include "text/tokenizer/import.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/keyed_hash.h"
#include "base/printable.h"
#include "base/text_file.h"
#include "formats/json.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/vocabulary.h"

namespace wayra {
namespace {

using namespace tokenizer;
using nlohmann::json;

// Null where the member is missing, as these files use null and absence alike.
const json& member(const json& object, const char* name) {
  static const json null;
  const auto found = object.find(name);
  return found == object.end() ? null : *found;
}

bool flag(const json& object, const char* name, bool fallback = false) {
  const json& value = member(object, name);
  return value.is_null() ? fallback : value.get<bool>();
}

std::string text(const json& object, const char* name, const char* fallback = "") {
  const json& value = member(object, name);
  return value.is_null() ? fallback : value.get<std::string>();
}

int64_t id_from(const json& value) {
  require(value.is_number_integer(), "a token's id must be a whole number, not this {}", value.type_name());
  return value.get<int64_t>();
}

int64_t id_from_key(std::string_view key) {
  int64_t id = 0;
  const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
  if (error != std::errc() || end != key.data() + key.size()) fail("'{}' is not a token's id", printable(key));
  return id;
}

// The steps of a normalizer, a pre-tokenizer or a post-processor, with sequences flattened.
std::vector<const json*> steps_of(const json& stage, const char* list_name) {
  if (stage.is_null()) return {};
  if (text(stage, "type") != "Sequence") return {&stage};
  std::vector<const json*> steps;
  for (const json& part : stage.at(list_name)) {
    for (const json* step : steps_of(part, list_name)) steps.push_back(step);
  }
  constexpr size_t kMaxSteps = 64;  // some search the whole vocabulary
  require(steps.size() <= kMaxSteps, "there are {} {}; the limit is {}", steps.size(), list_name, kMaxSteps);
  return steps;
}

[[noreturn]] void refuse(std::string_view what, const json& definition) {
  constexpr size_t kShown = 400;
  fail("Wayra does not support this {}: {}", what, definition.dump(-1, ' ', true).substr(0, kShown));
}

// Spells a pattern as the table of pre-tokenizers does: in printable ASCII.
std::string escaped(std::string_view pattern) {
  std::string result;
  while (!pattern.empty()) {
    const int32_t character = take_character(pattern);
    if (character == '\r' || character == '\n') {
      result += character == '\r' ? "\\r" : "\\n";
    } else if (character < 0x80) {
      result += static_cast<char>(character);
    } else {
      result += fmt::format("\\x{{{:X}}}", character);
    }
  }
  return result;
}

std::vector<std::string> patterns_of(const std::vector<const json*>& steps) {
  std::vector<std::string> patterns;
  for (const json* step : steps) {
    const std::string type = text(*step, "type");
    const std::string pattern = text(member(*step, "pattern"), "Regex");
    const std::string behavior = text(*step, "behavior");
    // Removing all but the matches is the same as isolating them, for the patterns that match everything.
    const bool isolates = behavior == "Isolated" || (behavior == "Removed" && flag(*step, "invert"));
    if (type == "Split" && isolates && !pattern.empty()) {
      patterns.push_back(escaped(pattern));
    } else if (type == "Digits") {
      patterns.emplace_back(flag(*step, "individual_digits") ? "\\p{N}" : "\\p{N}+");
    } else if (type != "ByteLevel" || flag(*step, "add_prefix_space") || step != steps.back()) {
      refuse("pre-tokenizer step", *step);
    } else if (flag(*step, "use_regex", true)) {
      patterns.emplace_back(kGpt2Pattern);
    }
  }
  return patterns;
}

// Of the names that split alike, the one whose other settings agree best, since llama.cpp goes by the name alone.
const PreTokenizerSpec* recognize(const std::vector<std::string>& patterns, bool ignore_merges, bool nfc) {
  const auto agreement = [&](const PreTokenizerSpec& spec) {
    return (spec.ignore_merges == ignore_merges ? 2 : 0) + (spec.nfc == nfc ? 1 : 0);
  };
  const auto same = [](const Split& split, const std::string& pattern) {
    return !split.in_thousands && split.pattern == pattern;
  };
  const PreTokenizerSpec* best = nullptr;
  for (const PreTokenizerSpec& spec : pre_tokenizer_specs()) {
    if (!std::ranges::equal(spec.splits, patterns, same)) continue;
    if (best == nullptr || agreement(spec) > agreement(*best)) best = &spec;
  }
  return best;
}

json read_if_present(const std::filesystem::path& path) {
  return std::filesystem::exists(path) ? read_json_file(path) : json();
}

class Importer {
 public:
  Importer(const std::filesystem::path& folder, Metadata& metadata)
      : folder_(folder),
        metadata_(metadata),
        definition_(read_json_file(folder / "tokenizer.json")),
        settings_(read_if_present(folder / "tokenizer_config.json")),
        generation_(read_if_present(folder / "generation_config.json")),
        config_(read_if_present(folder / "config.json")),
        model_(member(definition_, "model")) {}

  void run(int64_t rows) {
    // Old files do not name the model's type.
    const std::string type = text(model_, "type", model_.contains("merges") ? "BPE" : "WordPiece");
    require(type == "BPE" || type == "WordPiece", "Wayra does not support {} tokenizers", printable(type));
    read_tokens(rows);
    read_special_ids();
    read_chat_templates();

    const auto pre_steps = steps_of(member(definition_, "pre_tokenizer"), "pretokenizers");
    const auto normalizers = steps_of(member(definition_, "normalizer"), "normalizers");
    if (type == "WordPiece") {
      read_word_piece(normalizers, pre_steps);
    } else if (std::ranges::any_of(pre_steps, [](const json* step) { return text(*step, "type") == "ByteLevel"; })) {
      read_byte_level(normalizers, pre_steps);
    } else {
      read_sentence_piece(normalizers, pre_steps);
    }

    std::vector<int32_t> types(kinds_.size());
    std::ranges::transform(kinds_, types.begin(), [](TokenKind kind) { return static_cast<int32_t>(kind); });
    metadata_.set(keys::kTypes, std::move(types));
    metadata_.set(keys::kTokens, std::move(tokens_));
  }

 private:
  void place(int64_t id, const std::string& spelled, TokenKind kind) {
    require(id >= 0 && id < kMaxTokens, "token {} has the id {}; ids go from 0 to {}", printable(spelled), id,
            kMaxTokens - 1);
    if (id >= std::ssize(tokens_)) resize(id + 1);
    tokens_[id] = spelled;
    kinds_[id] = kind;
  }

  void resize(size_t size) {
    tokens_.resize(size);
    kinds_.resize(size, TokenKind::kUnused);
  }

  void read_tokens(int64_t rows) {
    const json& vocabulary = member(model_, "vocab");
    require(vocabulary.is_object() && !vocabulary.empty(), "model.vocab is not a table of tokens and their ids");
    for (const auto& [spelled, id] : vocabulary.get_ref<const json::object_t&>()) {
      place(id_from(id), spelled, TokenKind::kNormal);
    }
    require(rows <= kMaxTokens, "the model has embeddings for {} tokens; the limit is {}", rows, kMaxTokens);
    require(rows == 0 || std::ssize(tokens_) <= rows, "it has {} tokens, but the model has embeddings for {}",
            tokens_.size(), rows);
    if (rows > 0) resize(rows);
    read_added_tokens(rows);
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (kinds_[id] == TokenKind::kUnused) tokens_[id] = fmt::format("[PAD{}]", id);
    }
  }

  void read_added_tokens(int64_t rows) {
    std::vector<int32_t> strip_before;
    std::vector<int32_t> strip_after;
    const auto add = [&](int64_t id, const json& token) {
      if (rows > 0 && id >= rows) return;  // the model could not read it, so it stays text
      const auto spelled = token.at("content").get<std::string>();
      const bool control = flag(token, "special") || looks_like_control(spelled);
      // GGUF matches added tokens before spaces become marks.
      place(id, !control && flag(token, "normalized") ? replace_all(spelled, kSpaceMark, " ") : spelled,
            control ? TokenKind::kControl : TokenKind::kUserDefined);
      if (flag(token, "lstrip")) strip_before.push_back(static_cast<int32_t>(id));
      if (flag(token, "rstrip")) strip_after.push_back(static_cast<int32_t>(id));
    };
    for (const json& token : member(definition_, "added_tokens")) add(id_from(token.at("id")), token);
    for (const auto& entry : member(settings_, "added_tokens_decoder").items()) {
      const int64_t id = id_from_key(entry.key());
      if (!is_id(id) || kinds_[id] == TokenKind::kUnused) add(id, entry.value());
    }
    if (!strip_before.empty()) metadata_.set(keys::kStripBefore, std::move(strip_before));
    if (!strip_after.empty()) metadata_.set(keys::kStripAfter, std::move(strip_after));
  }

  bool is_id(int64_t id) const { return id >= 0 && id < std::ssize(tokens_); }

  // `token` is a spelling, or an object with one.
  std::optional<uint32_t> id_of(const json& token) const {
    const json& spelled = token.is_object() ? member(token, "content") : token;
    if (!spelled.is_string()) return std::nullopt;
    const auto found = std::ranges::find(tokens_, spelled.get_ref<const std::string&>());
    return found == tokens_.end() ? std::nullopt : std::optional<uint32_t>(found - tokens_.begin());
  }

  // The tokens that have a role such as "eos", the main one first.
  std::vector<uint32_t> ids_with_role(const std::string& role) const {
    std::vector<uint32_t> ids;
    std::vector<bool> listed(tokens_.size());
    const auto add = [&](int64_t id) {
      if (!is_id(id) || listed[id]) return;
      listed[id] = true;
      ids.push_back(static_cast<uint32_t>(id));
    };
    if (const auto id = id_of(member(settings_, (role + "_token").c_str()))) add(*id);
    for (const json* source : {&generation_, &config_}) {
      // A loop over a lone number visits it, and one over null visits nothing.
      for (const json& value : member(*source, (role + "_token_id").c_str())) add(id_from(value));
    }
    return ids;
  }

  void read_special_ids() {
    using Role = std::pair<const char*, const char*>;
    for (const auto& [role, key] :
         {Role{"cls", keys::kBos}, Role{"bos", keys::kBos}, Role{"eos", keys::kEos}, Role{"unk", keys::kUnknown},
          Role{"sep", keys::kSeparator}, Role{"pad", keys::kPadding}, Role{"mask", keys::kMask}}) {
      if (const auto ids = ids_with_role(role); !ids.empty()) metadata_.set(key, ids[0]);
    }
    if (const auto unknown = id_of(member(model_, "unk_token"))) metadata_.set(keys::kUnknown, *unknown);

    const std::vector<uint32_t> ends = ids_with_role("eos");
    if (ends.size() > 1) metadata_.set(keys::kAllEos, std::vector<int32_t>(ends.begin(), ends.end()));
    if (ends.size() > 1) metadata_.set(keys::kEndOfTurn, ends[1]);
    if (ends.size() > 2) metadata_.set(keys::kEndOfMessage, ends[2]);
    read_frame();
  }

  // The tokens that go around a text. The post-processor knows; the settings only repeat it.
  void read_frame() {
    const auto steps = steps_of(member(definition_, "post_processor"), "processors");
    metadata_.set(keys::kAddBos, steps.empty() && flag(settings_, "add_bos_token"));
    metadata_.set(keys::kAddEos, steps.empty() && flag(settings_, "add_eos_token"));
    for (const json* step : steps) {
      if (step->contains("cls")) {
        add_to_frame(step->at("cls").at(0), true);
        add_to_frame(step->at("sep").at(0), false);
      }
      const json& parts = member(*step, "single");
      for (size_t i = 0; i < parts.size(); ++i) {
        const json& token = member(parts.at(i), "SpecialToken");
        if (token.is_null()) continue;
        if (i != 0 && i + 1 != parts.size()) refuse("post-processor", parts);
        add_to_frame(token.at("id"), i == 0);
      }
    }
  }

  void add_to_frame(const json& token, bool before) {
    const std::optional<uint32_t> id = id_of(token);
    if (!id) refuse("post-processor, whose token is not in the vocabulary", token);
    metadata_.set(before ? keys::kBos : keys::kEos, *id);
    metadata_.set(before ? keys::kAddBos : keys::kAddEos, true);
  }

  void read_chat_templates() {
    const std::string key = "tokenizer.chat_template";
    // Some models that also take images keep it apart.
    const json apart = read_if_present(folder_ / "chat_template.json");
    const json& listed = member(member(settings_, "chat_template").is_null() ? apart : settings_, "chat_template");
    if (std::filesystem::exists(folder_ / "chat_template.jinja")) {
      metadata_.set(key, read_model_text(folder_ / "chat_template.jinja"));
    } else if (listed.is_string()) {
      metadata_.set(key, listed.get<std::string>());
    } else {
      std::vector<std::string> names;
      for (const json& entry : listed) {
        const auto name = entry.at("name").get<std::string>();
        metadata_.set(name == "default" ? key : fmt::format("{}.{}", key, name),
                      entry.at("template").get<std::string>());
        if (name != "default") names.push_back(name);
      }
      if (!names.empty()) metadata_.set(key + "s", std::move(names));
    }
  }

  std::vector<std::string> read_merges() const {
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!text(model_, affix).empty()) refuse(affix, member(model_, affix));
    }
    const json& listed = model_.at("merges");
    std::vector<std::string> merges;
    merges.reserve(listed.size());
    for (const json& merge : listed) {
      std::string pair = merge.is_string() ? merge.get<std::string>()
                                           : merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>();
      // No text has a plain space left by the time it is merged.
      if (std::ranges::count(pair, ' ') == 1) merges.push_back(std::move(pair));
    }
    return merges;
  }

  void set_kind_of_tokenizer(std::string model, std::string_view pre = "default") {
    metadata_.set(keys::kModel, std::move(model));
    metadata_.set(keys::kPre, std::string(pre));
  }

  void read_byte_level(const std::vector<const json*>& normalizers, const std::vector<const json*>& pre_steps) {
    for (const json* step : normalizers) {
      if (text(*step, "type") != "NFC") refuse("normalizer", *step);
    }
    const bool nfc = !normalizers.empty();
    const bool ignore_merges = flag(model_, "ignore_merges");
    const PreTokenizerSpec* spec = recognize(patterns_of(pre_steps), ignore_merges, nfc);
    if (spec == nullptr) refuse("pre-tokenizer", member(definition_, "pre_tokenizer"));

    set_kind_of_tokenizer("gpt2", spec->names[0]);
    metadata_.set(keys::kMerges, read_merges());
    if (nfc != spec->nfc) metadata_.set(keys::kNfc, nfc);
    if (ignore_merges != spec->ignore_merges) metadata_.set(keys::kIgnoreMerges, ignore_merges);
  }

  void read_sentence_piece(const std::vector<const json*>& normalizers, const std::vector<const json*>& pre_steps) {
    require(!flag(model_, "ignore_merges"), "Wayra supports ignore_merges only in byte-level BPE");
    set_kind_of_tokenizer("llama");
    read_space_handling(normalizers, pre_steps);
    if (flag(model_, "byte_fallback")) {
      for (size_t id = 0; id < tokens_.size(); ++id) {
        if (byte_of_token(tokens_[id])) kinds_[id] = TokenKind::kByte;
      }
    }
    if (const auto unknown = id_of(member(model_, "unk_token"))) kinds_[*unknown] = TokenKind::kUnknown;

    std::vector<std::string> merges = read_merges();
    metadata_.set(keys::kScores, scores_from(merges));
    metadata_.set(keys::kMerges, std::move(merges));
    metadata_.set(keys::kMergeByRank, true);
  }

  void read_space_handling(const std::vector<const json*>& normalizers, const std::vector<const json*>& pre_steps) {
    bool marks_spaces = false;
    metadata_.set(keys::kAddSpacePrefix, false);
    for (const json* step : normalizers) {
      if (text(*step, "prepend") == kSpaceMark) {
        metadata_.set(keys::kAddSpacePrefix, true);
      } else if (text(member(*step, "pattern"), "String") == " " && text(*step, "content") == kSpaceMark) {
        marks_spaces = true;
      } else {
        refuse("normalizer", *step);
      }
    }
    for (const json* step : pre_steps) {
      // Gemma splits at spaces once none are left.
      if (marks_spaces && text(member(*step, "pattern"), "String") == " ") continue;
      if (marks_spaces || text(*step, "replacement") != kSpaceMark) refuse("pre-tokenizer step", *step);
      if (flag(*step, "split", true) && has_token_across_words()) refuse("pre-tokenizer step", *step);
      const std::string scheme =
          flag(*step, "add_prefix_space", true) ? text(*step, "prepend_scheme", "always") : "never";
      metadata_.set(keys::kAddSpacePrefix, scheme != "never");
      metadata_.set(keys::kPrependScheme, scheme);
      marks_spaces = true;
    }
    require(marks_spaces, "Wayra supports BPE only over bytes, or with {} for a space", kSpaceMark);
  }

  bool has_token_across_words() const {
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (kinds_[id] == TokenKind::kNormal && tokens_[id].find(kSpaceMark, 1) != std::string::npos) return true;
    }
    return false;
  }

  // llama.cpp merges by score, so each token scores by the first merge that makes it.
  std::vector<float> scores_from(const std::vector<std::string>& merges) const {
    std::unordered_map<std::string, size_t, KeyedHash> ranks;
    for (size_t rank = 0; rank < merges.size(); ++rank) ranks.emplace(replace_all(merges[rank], " ", ""), rank);
    std::vector<float> scores(tokens_.size());
    std::ranges::transform(tokens_, scores.begin(), [&](const std::string& token) {
      const auto found = ranks.find(token);
      return -static_cast<float>(found == ranks.end() ? merges.size() : found->second);
    });
    return scores;
  }

  void read_word_piece(const std::vector<const json*>& normalizers, const std::vector<const json*>& pre_steps) {
    if (normalizers.size() != 1 || !flag(*normalizers[0], "clean_text") ||
        !flag(*normalizers[0], "handle_chinese_chars")) {
      refuse("normalizer", member(definition_, "normalizer"));
    }
    if (pre_steps.size() != 1 || text(*pre_steps[0], "type") != "BertPreTokenizer") {
      refuse("pre-tokenizer", member(definition_, "pre_tokenizer"));
    }
    set_kind_of_tokenizer("bert");
    const bool lowercase = flag(*normalizers[0], "lowercase");
    metadata_.set(keys::kLowercase, lowercase);
    metadata_.set(keys::kStripAccents, flag(*normalizers[0], "strip_accents", lowercase));
    if (const auto last = metadata_.integer(keys::kEos)) metadata_.set(keys::kSeparator, static_cast<uint32_t>(*last));

    const std::string inside_word = text(model_, "continuing_subword_prefix", "##");
    for (size_t id = 0; id < tokens_.size(); ++id) {
      if (kinds_[id] != TokenKind::kNormal) continue;
      if (tokens_[id].starts_with(inside_word) && tokens_[id] != inside_word) {
        tokens_[id].erase(0, inside_word.size());
      } else {
        tokens_[id].insert(0, kSpaceMark);
      }
    }
  }

  const std::filesystem::path& folder_;
  Metadata& metadata_;
  json definition_, settings_, generation_, config_;
  const json& model_;
  std::vector<std::string> tokens_;
  std::vector<TokenKind> kinds_;
};

}  // namespace

void import_tokenizer(const std::filesystem::path& folder, int64_t vocabulary_rows, Metadata& metadata) {
  require(std::filesystem::exists(folder / "tokenizer.json"),
          "{} has no tokenizer.json; AutoTokenizer's save_pretrained in `transformers` writes one", folder.string());
  Importer importer(folder, metadata);
  try {
    importer.run(vocabulary_rows);
  } catch (const json::exception& error) {
    fail("{}: tokenizer.json or its configuration is malformed: {}", folder.string(), printable(error.what()));
  } catch (const Error& error) {
    fail("{}: {}", (folder / "tokenizer.json").string(), error.what());
  }
}

}  // namespace wayra
