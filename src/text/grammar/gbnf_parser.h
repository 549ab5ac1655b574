#pragma once

#include <string_view>

#include "text/grammar/network.h"
#include "text/grammar/token_trie.h"

namespace wayra::grammar {

inline constexpr size_t kMaxGrammarBytes = size_t{4} << 20;

// Throws an Error that names the line or the rule.
Network parse_gbnf(std::string_view source, const TokenTrie& vocabulary);

}  // namespace wayra::grammar
