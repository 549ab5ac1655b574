#include "text/reply/arguments.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/ascii.h"

namespace wayra::reply {
namespace {

// The inside of a JSON string.
std::string escaped(std::string_view text) {
  const std::string json = nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return json.substr(1, json.size() - 2);
}

std::string json_string(std::string_view text) { return '"' + escaped(text) + '"'; }

// Bare text is a string, unless it spells a value of another type that the parameter allows.
std::string typed_json(std::string_view text, grammar::Types types) {
  std::string_view json = trimmed(text);
  const bool may_be_string = (types & grammar::kString) != 0;
  if (!may_be_string) text = json;
  json = json == "True" ? "true" : json == "False" ? "false" : json == "None" ? "null" : json;
  // The library would skip a byte order mark.
  if (json.starts_with('"') || json.starts_with('\xEF') || !nlohmann::json::accept(json)) return json_string(text);
  const grammar::Types type = json[0] == '{'   ? grammar::kObject
                              : json[0] == '[' ? grammar::kArray
                                               : grammar::type_of(grammar::Json::parse(json));
  return (types & type) != 0 || !may_be_string ? std::string(json) : json_string(text);
}

class JsonReader final : public ArgumentReader {
 public:
  bool read(Input& input, std::string& json) override {
    if (!has_begun_) {
      if (!input.skip_any_of(kSpaces)) return false;
      input.settle();
      has_begun_ = true;
    }
    const bool has_ended = scanner_.scan(input);
    json += input.settle();
    return has_ended;
  }

 private:
  JsonScanner scanner_;
  bool has_begun_ = false;
};

class TaggedReader final : public ArgumentReader {
 public:
  TaggedReader(const ArgumentTags& tags, const ParameterTypes& types)
      : tags_(tags),
        types_(types),
        line_and_close_(tags.values_have_own_lines ? "\n" + std::string(tags.value_close) : "") {}

  bool read(Input& input, std::string& json) override {
    while (step_ != nullptr && (this->*step_)(input, json)) continue;
    return step_ == nullptr;
  }

  void cut_off(Input& input, std::string& json) override {
    if (step_ == &TaggedReader::value || step_ == &TaggedReader::json_value)
      json += (is_string() ? "" : "\"") + escaped(input.settle());
  }

 private:
  // Each returns false when it needs more input.
  using Step = bool (TaggedReader::*)(Input&, std::string&);

  bool go(Step step) {
    step_ = step;
    return true;
  }

  bool is_string() const { return value_types_ == grammar::kString; }

  bool end(std::string& json) {
    json += is_empty_ ? "{}" : "}";
    return go(nullptr);
  }

  bool between(Input& input, std::string& json) {
    input.skip_any_of(kSpaces);
    input.settle();
    const Seen seen = input.take({tags_.key_open});
    return seen != Seen::maybe && (seen == Seen::yes ? go(&TaggedReader::key) : end(json));
  }

  bool key(Input& input, std::string& /*json*/) {
    if (!input.skip_to({tags_.key_close})) return false;
    key_ = trimmed(input.unsettled().substr(tags_.key_open.size()));
    input.take({tags_.key_close});
    return go(&TaggedReader::value_open);
  }

  bool value_open(Input& input, std::string& json) {
    if (!tags_.values_have_own_lines) input.skip_any_of(kSpaces);
    const Seen seen = input.take({tags_.values_have_own_lines ? "\n" : tags_.value_open});
    if (seen == Seen::maybe) return false;
    if (seen == Seen::no && !tags_.values_have_own_lines) return end(json);
    input.settle();
    const auto declared = types_.declared.find(key_);
    value_types_ = declared != types_.declared.end() ? declared->second : types_.others;
    json += (std::exchange(is_empty_, false) ? "{" : ",") + json_string(key_) + (is_string() ? ":\"" : ":");
    scanner_ = {};
    return go((value_types_ & grammar::kString) == 0 ? &TaggedReader::json_value : &TaggedReader::value);
  }

  // The strings in it may hold the closing tag.
  bool json_value(Input& input, std::string& /*json*/) { return scanner_.scan(input) && go(&TaggedReader::value); }

  bool value(Input& input, std::string& json) {
    const bool has_ended = input.skip_to({line_and_close_, tags_.value_close});
    if (is_string()) json += escaped(input.settle());
    if (!has_ended) return false;
    json += is_string() ? "\"" : typed_json(input.settle(), value_types_);
    input.take({line_and_close_, tags_.value_close});
    return go(&TaggedReader::between);
  }

  const ArgumentTags& tags_;
  const ParameterTypes& types_;
  std::string line_and_close_, key_;
  Step step_ = &TaggedReader::between;
  grammar::Types value_types_ = 0;
  JsonScanner scanner_;
  bool is_empty_ = true;
};

// Gemma's {key:<|"|>text<|"|>,list:[1,true]}
class BareKeyReader final : public ArgumentReader {
 public:
  explicit BareKeyReader(const ToolFormat& format) : format_(format) {}

  bool read(Input& input, std::string& json) override {
    const std::string_view delimiter = format_.string_delimiter;
    while (!input.rest().empty()) {
      if (in_string_) {
        const bool has_ended = input.skip_to({delimiter});
        json += escaped(input.settle());
        if (!has_ended) return false;
      }
      const Seen seen = input.peek({delimiter, format_.call_close});
      if (seen == Seen::maybe) return false;
      const char letter = input.rest()[0];
      if (seen == Seen::no && !is_punctuation(letter)) {
        input.skip(1);
        continue;
      }
      end_word(input, json);
      if (seen == Seen::no) {
        input.skip(1);
        punctuate(letter, json);
      } else if (input.take({delimiter}) == Seen::yes) {
        in_string_ = !in_string_;
        json += '"';
      } else {
        return true;
      }
      input.settle();
      if (open_.empty()) return true;
    }
    return false;
  }

  void cut_off(Input& input, std::string& json) override { json += escaped(input.settle()); }

 private:
  bool is_punctuation(char letter) const {
    if (at_key_) return letter == ':' || letter == '}';
    return std::string_view("{}[],").find(letter) != std::string_view::npos;
  }

  void end_word(Input& input, std::string& json) const {
    const std::string_view word = trimmed(input.settle());
    if (word.empty()) return;
    const bool is_quoted = word[0] == '"' && nlohmann::json::accept(word);
    json += is_quoted ? std::string(word) : at_key_ ? json_string(word) : typed_json(word, grammar::kAnyType);
  }

  void punctuate(char letter, std::string& json) {
    json += letter;
    if (letter == '{' || letter == '[') open_ += letter;
    if ((letter == '}' || letter == ']') && !open_.empty()) open_.pop_back();
    at_key_ = (letter == '{' || letter == ',') && open_.ends_with('{');
  }

  const ToolFormat& format_;
  std::string open_;  // brackets
  bool in_string_ = false, at_key_ = false;
};

}  // namespace

bool JsonScanner::scan(Input& input) {
  for (const char letter : input.rest()) {
    if (in_string_) {
      in_string_ = after_backslash_ || letter != '"';
      after_backslash_ = !after_backslash_ && letter == '\\';
    } else if (letter == '<' || (depth_ == 0 && (letter == ',' || letter == '}' || letter == ']'))) {
      return true;
    } else {
      in_string_ = letter == '"';
      depth_ += (letter == '{' || letter == '[') - (letter == '}' || letter == ']');
    }
    input.skip(1);
    if (depth_ == 0 && !in_string_ && (letter == '"' || letter == '}' || letter == ']')) return true;
  }
  return false;
}

std::unique_ptr<ArgumentReader> make_argument_reader(const ToolFormat& format, const ParameterTypes& types) {
  if (!format.tags.key_open.empty()) return std::make_unique<TaggedReader>(format.tags, types);
  if (!format.string_delimiter.empty()) return std::make_unique<BareKeyReader>(format);
  return std::make_unique<JsonReader>();
}

}  // namespace wayra::reply
