#include "text/grammar/token_trie.h"

#include <algorithm>

namespace wayra::grammar {

TokenTrie::TokenTrie(const Tokenizer& source) : tokenizer(source) {
  std::vector<std::pair<std::string_view, TokenId>> sorted;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    if (is_text(token)) sorted.emplace_back(tokenizer.bytes(token), token);
    if (tokenizer.is_control(token)) controls.emplace(tokenizer.bytes(token), token);
  }
  std::sort(sorted.begin(), sorted.end());

  std::vector<size_t> path;
  const auto close_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes[path.back()].subtree_end = nodes.size();
  };
  std::string_view previous;
  for (const auto& [bytes, token] : sorted) {
    // A second token of the same spelling gets a last node of its own.
    const size_t shared = std::ranges::mismatch(bytes, previous).in1 - bytes.begin();
    close_to(std::min(shared, bytes.size() - 1));
    while (path.size() < bytes.size()) {
      nodes.push_back({0, -1, static_cast<uint32_t>(path.size()), static_cast<uint8_t>(bytes[path.size()])});
      path.push_back(nodes.size() - 1);
    }
    nodes.back().token = token;
    longest = std::max(longest, bytes.size());
    previous = bytes;
  }
  close_to(0);
}

bool TokenTrie::is_text(TokenId token) const {
  constexpr size_t kMaxTokenBytes = 1 << 16;
  const size_t size = tokenizer.bytes(token).size();
  return size > 0 && size <= kMaxTokenBytes && !tokenizer.is_control(token) && !tokenizer.ends_generation(token);
}

}  // namespace wayra::grammar
