#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pair_table.h"
#include "text/tokenizer/vocabulary.h"

// What byte-level BPE and SentencePiece share.
namespace wayra::tokenizer {

struct Merge {
  static constexpr uint32_t kNever = ~uint32_t{0};

  uint32_t rank = kNever;  // the lowest goes first
  TokenId token = kNoToken;
};

// The merges that a file lists.
class MergeTable {
 public:
  MergeTable(const Metadata& metadata, const Vocabulary& vocabulary, Spelling spelling);

  Merge find(TokenId left, TokenId right) const {
    const Merge* merge = table_.find(left, right);
    return merge != nullptr ? *merge : Merge{};
  }

 private:
  void add(std::span<const std::string> merges, size_t first_rank, const Vocabulary& vocabulary, Spelling spelling);

  PairTable<Merge> table_;
};

// Joins the symbols of a word, always the pair of lowest rank, and of equals the leftmost.
class Merger {
 public:
  struct Symbol {
    TokenId token;
    uint32_t begin, end;  // bytes of the word
    uint32_t previous, next;
    TokenId joined_with_next;
  };

  void start(size_t word_bytes);

  void add(TokenId token, size_t begin, size_t end) {
    const auto index = static_cast<uint32_t>(symbols_.size());
    symbols_.push_back({token, static_cast<uint32_t>(begin), static_cast<uint32_t>(end), index - 1, index + 1});
  }

  // `join(left, right)` gives two symbols' Merge. `take(symbol)` is given those that remain, in order.
  template <class Join, class Take>
  void merge(const Join& join, const Take& take) {
    const size_t count = symbols_.size();
    if (count == 0) return;
    const auto offer = [&](uint32_t index) {
      Symbol& left = symbols_[index];
      const Merge merge = left.next < count ? join(left, symbols_[left.next]) : Merge{};
      left.joined_with_next = merge.token;
      return uint64_t{merge.rank} << 32 | index;
    };
    tree_.resize(2 * count);
    for (uint32_t index = 0; index < count; ++index) tree_[count + index] = offer(index);
    for (size_t node = count - 1; node > 0; --node) tree_[node] = std::min(tree_[2 * node], tree_[2 * node + 1]);

    while (tree_[1] >> 32 != Merge::kNever) {
      const auto index = static_cast<uint32_t>(tree_[1]);
      Symbol& left = symbols_[index];
      const Symbol& right = symbols_[left.next];
      update(left.next, ~uint64_t{0});
      left.token = left.joined_with_next;
      left.end = right.end;
      left.next = right.next;
      if (left.next < count) symbols_[left.next].previous = index;
      if (index > 0) update(left.previous, offer(left.previous));
      update(index, offer(index));
    }
    for (uint32_t index = 0; index < count; index = symbols_[index].next) take(symbols_[index]);
  }

 private:
  void update(uint32_t index, uint64_t offer) {
    for (size_t node = symbols_.size() + index; node > 0 && tree_[node] != offer; node /= 2) {
      tree_[node] = offer;
      offer = std::min(offer, tree_[node ^ 1]);
    }
  }

  std::vector<Symbol> symbols_;
  // A tournament of the pairs' ranks and positions, won at node 1. Unlike a heap it keeps nothing stale, and
  // neighbouring merges share their path, so that a word of megabytes stays in the processor's cache.
  std::vector<uint64_t> tree_;
};

// Remembers where in the output the words of one text were encoded, since most words come many times.
class WordCache {
 public:
  explicit WordCache(size_t text_bytes);

  // Appends the tokens of `word`, a view of the text. Unless it was seen before, `encode()` does that.
  template <class Encode>
  void append(std::string_view word, std::vector<TokenId>& tokens, const Encode& encode) {
    Entry& entry = entries_[std::hash<std::string_view>{}(word) & (entries_.size() - 1)];
    if (entry.word == word) {
      for (size_t i = entry.begin; i < entry.end; ++i) tokens.push_back(tokens[i]);
      return;
    }
    const size_t begin = tokens.size();
    encode();
    entry = {word, begin, tokens.size()};
  }

 private:
  struct Entry {
    std::string_view word;
    size_t begin = 0, end = 0;
  };

  std::vector<Entry> entries_;
};

}  // namespace wayra::tokenizer
