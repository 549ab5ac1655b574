#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/keyed_hash.h"
#include "text/tokenizer/tokenizer.h"

namespace wayra::grammar {

// A vocabulary, arranged so that one refused byte rules out every token that starts the same way.
struct TokenTrie {
  explicit TokenTrie(const Tokenizer& source);

  // Whether a grammar's characters can match the token. They never match a control token's spelling.
  bool is_text(TokenId token) const;

  struct Node {
    uint32_t subtree_end;
    TokenId token;  // that ends here, or -1
    uint32_t depth : 24;
    uint32_t byte : 8;
  };

  const Tokenizer& tokenizer;
  std::vector<Node> nodes;  // each is followed by its subtree
  size_t longest = 0;
  std::unordered_map<std::string_view, TokenId, KeyedHash> controls;
};

}  // namespace wayra::grammar
