#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "base/keyed_hash.h"
#include "text/grammar/character_set.h"
#include "text/grammar/cursor.h"

namespace wayra::grammar {

// Collects the rules of a generated grammar.
class GbnfWriter {
 public:
  static constexpr const char* kNothing = "[]";  // matches no text

  // The name of a rule with this body.
  std::string rule(const std::string& body);
  // For a rule that can refer to itself.
  std::string new_name();
  void define(std::string_view name, std::string_view body);

  // Any text that does not hold `marker`, which is ASCII and has its first character only once.
  std::string text_without(std::string_view marker);
  // What may stand between the parts of JSON. It is limited, so that a model cannot go on with it for ever.
  std::string space();

  std::string finish(std::string_view root) &&;

  size_t schema_steps = 0;  // spent on all the schemas in this grammar

 private:
  std::string text_;
  std::unordered_map<std::string, std::string, KeyedHash> names_, texts_without_;
  size_t count_ = 0;
};

// Matches the text, and the control tokens that it spells.
std::string gbnf_marker(std::string_view text);
// Matches the text, and no control token.
std::string gbnf_literal(std::string_view text);
std::string gbnf_class(const CharacterSet& set);
// `atom` is one name, literal, class or group.
std::string gbnf_repeat(std::string_view atom, Repetition count);

}  // namespace wayra::grammar
