#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "text/tokenizer/pair_table.h"
#include "text/tokenizer/vocabulary.h"

namespace wayra::tokenizer {

// The control and user-defined tokens, which are cut out of a text before the rest is encoded.
class SpecialTokens {
 public:
  struct Special {
    TokenId token = kNoToken;
    uint32_t size = 0;
    bool control = false;
    bool strips_before = false;  // swallows the whitespace next to it
    bool strips_after = false;
  };

  SpecialTokens(const Metadata& metadata, const Vocabulary& vocabulary);

  bool can_start_with(char byte) const { return first_bytes_[static_cast<uint8_t>(byte)]; }

  // The longest token that `text` starts with, or null. A control token must lie in the first `trusted` bytes.
  const Special* longest_at(std::string_view text, size_t trusted) const;

 private:
  Special& add(std::string_view text);

  std::array<bool, 256> first_bytes_{};
  std::vector<Special> nodes_;    // of a trie, with the root first
  PairTable<uint32_t> children_;  // by node and byte
};

}  // namespace wayra::tokenizer
