#include <array>
#include <bit>
#include <bitset>
#include <cmath>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/printable.h"
#include "text/tokenizer/encoder.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/merges.h"
#include "text/tokenizer/unicode.h"

namespace wayra::tokenizer {
namespace {

// When a space is put before a stretch of text.
enum class SpacePrefix : uint8_t { kNever, kAlways, kIfMissing, kIfMissingAtStart };

SpacePrefix read_space_prefix(const Metadata& metadata, bool by_default) {
  const std::optional<std::string> scheme = metadata.text(keys::kPrependScheme);
  if (!metadata.boolean(keys::kAddSpacePrefix).value_or(by_default || scheme)) return SpacePrefix::kNever;
  if (!scheme) return SpacePrefix::kAlways;
  if (scheme == "always") return SpacePrefix::kIfMissing;
  if (scheme == "first") return SpacePrefix::kIfMissingAtStart;
  require(scheme == "never", "{} is \"{}\"; it must be always, first or never", keys::kPrependScheme,
          printable(*scheme));
  return SpacePrefix::kNever;
}

// Higher scores give lower ranks, and equal scores equal ranks.
uint32_t rank_of_score(float score) {
  const auto bits = std::bit_cast<uint32_t>(score == 0 ? 0.0F : score);
  return score < 0 ? bits : 0x7FFFFFFF - bits;
}

std::vector<uint32_t> read_ranks(const Metadata& metadata, size_t count) {
  std::vector<uint32_t> ranks(count);
  const std::vector<float>* scores = metadata.floats(keys::kScores);
  if (scores == nullptr) return ranks;
  require(scores->size() >= count, "{} has {} entries for {} tokens", keys::kScores, scores->size(), count);
  for (size_t token = 0; token < count; ++token) {
    require(!std::isnan((*scores)[token]), "{}: the score of token {} is NaN", keys::kScores, token);
    ranks[token] = rank_of_score((*scores)[token]);
  }
  return ranks;
}

size_t byte_pair(char first, char second) {
  return size_t{static_cast<uint8_t>(first)} << 8 | static_cast<uint8_t>(second);
}

class SentencePiece final : public Encoder {
 public:
  SentencePiece(const Metadata& metadata, const Vocabulary& vocabulary, bool by_rank)
      : vocabulary_(vocabulary),
        space_prefix_(read_space_prefix(metadata, !by_rank)),
        unknown_(vocabulary.named(metadata, keys::kUnknown, 0).value_or(0)) {
    if (metadata.boolean(keys::kMergeByRank).value_or(by_rank)) {
      merges_.emplace(metadata, vocabulary, Spelling::kMarkedSpaces);
    } else {
      ranks_ = read_ranks(metadata, vocabulary.size());
    }
    byte_tokens_.fill(unknown_);
    for (TokenId token = 0; token < vocabulary.size(); ++token) {
      const std::string_view bytes = vocabulary.bytes(token);
      if (vocabulary.kind(token) == TokenKind::kByte) byte_tokens_[static_cast<uint8_t>(bytes[0])] = token;
      if (vocabulary.is_control(token)) continue;
      for (size_t i = 1; i < bytes.size(); ++i) adjacent_in_a_token_.set(byte_pair(bytes[i - 1], bytes[i]));
    }
  }

  void append(std::string_view text, bool first, std::vector<TokenId>& tokens) const override {
    std::string spaced = replace_all(text, kSpaceMark, " ");
    if (needs_prefix(spaced, first)) spaced.insert(spaced.begin(), ' ');

    const auto start = std::ssize(tokens);
    WordCache cache(spaced.size());
    Merger merger;
    for (std::string_view rest = spaced; !rest.empty();) {
      const std::string_view word = first_word(rest);
      cache.append(word, tokens, [&] { append_word(word, merger, tokens); });
      rest.remove_prefix(word.size());
    }
    const auto both_unknown = [&](TokenId a, TokenId b) { return a == unknown_ && b == unknown_; };
    tokens.erase(std::unique(tokens.begin() + start, tokens.end(), both_unknown), tokens.end());
  }

 private:
  bool needs_prefix(std::string_view text, bool first) const {
    if (space_prefix_ == SpacePrefix::kAlways) return true;
    if (space_prefix_ == SpacePrefix::kNever || text.starts_with(' ')) return false;
    return first || space_prefix_ == SpacePrefix::kIfMissing;
  }

  // SentencePiece merges across the whole text, but never between two bytes that no token has side by side.
  std::string_view first_word(std::string_view text) const {
    size_t end = 1;
    while (end < text.size() &&
           (continues_character(text[end]) || adjacent_in_a_token_[byte_pair(text[end - 1], text[end])])) {
      ++end;
    }
    return text.substr(0, end);
  }

  void append_word(std::string_view word, Merger& merger, std::vector<TokenId>& tokens) const {
    merger.start(word.size());
    for (size_t begin = 0, end = 1; begin < word.size(); begin = end++) {
      while (end < word.size() && continues_character(word[end])) ++end;
      merger.add(vocabulary_.find(word.substr(begin, end - begin)), begin, end);
    }
    const auto join = [&](const Merger::Symbol& left, const Merger::Symbol& right) {
      if (merges_) return merges_->find(left.token, right.token);
      const TokenId token = vocabulary_.find(word.substr(left.begin, right.end - left.begin));
      return token == kNoToken ? Merge{} : Merge{ranks_[token], token};
    };
    merger.merge(join, [&](const Merger::Symbol& symbol) {
      if (symbol.token != kNoToken) {
        tokens.push_back(symbol.token);
        return;
      }
      const std::string_view character = word.substr(symbol.begin, symbol.end - symbol.begin);
      for (const char byte : character == " " ? kSpaceMark : character) {
        tokens.push_back(byte_tokens_[static_cast<uint8_t>(byte)]);
      }
    });
  }

  const Vocabulary& vocabulary_;
  SpacePrefix space_prefix_;
  TokenId unknown_;
  std::optional<MergeTable> merges_;
  std::vector<uint32_t> ranks_;  // by token, where there are no merges
  std::array<TokenId, 256> byte_tokens_{};
  std::bitset<size_t{1} << 16> adjacent_in_a_token_;
};

}  // namespace

std::unique_ptr<Encoder> make_sentence_piece(const Metadata& metadata, const Vocabulary& vocabulary, bool by_rank) {
  return std::make_unique<SentencePiece>(metadata, vocabulary, by_rank);
}

}  // namespace wayra::tokenizer
