#pragma once

#include <optional>

#include "text/jinja/value.h"

// Strings inside a printed container keep their origin. The punctuation around them follows the data's shape, so it
// is never trusted.
namespace wayra::jinja {

// Python's str and repr.
Text to_text(const Value& value);
Text to_repr(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator;
  Text key_separator;
};

// Python's json.dumps.
Text to_json(const Value& value, const JsonStyle& style);

}  // namespace wayra::jinja
