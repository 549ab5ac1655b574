#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/grammar/character_set.h"

namespace wayra::grammar {

// Gives the GBNF atom for one character of a set.
using CharacterWriter = std::function<std::string(const CharacterSet&)>;

// A GBNF group for the strings in which the ECMAScript `pattern` is found. Throws an Error for what a grammar cannot
// do: look-around, back references, word boundaries, and anchors inside the pattern.
std::string pattern_to_gbnf(std::string_view pattern, const CharacterWriter& write);

// The anchored pattern of a JSON Schema format, or nothing if it is unknown.
std::string pattern_of_format(std::string_view format);

}  // namespace wayra::grammar
