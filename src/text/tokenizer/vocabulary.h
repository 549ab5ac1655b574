#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/keyed_hash.h"
#include "formats/metadata.h"
#include "text/tokenizer/tokenizer.h"

namespace wayra::tokenizer {

inline constexpr TokenId kNoToken = -1;
inline constexpr int64_t kMaxTokens = int64_t{1} << 22;  // the largest real vocabularies have 2^18
inline constexpr size_t kMaxTokenBytes = 4096;
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";  // U+2581

// The values of tokenizer.ggml.token_type.
enum class TokenKind : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// How a file writes the text of ordinary tokens.
enum class Spelling : uint8_t {
  kByteLevel,     // a printable character for each byte, as in GPT-2
  kMarkedSpaces,  // U+2581 for a space, as in SentencePiece
};

// Appends the bytes that `spelled` stands for. Returns whether text can ever be spelled that way.
bool append_unspelled(std::string_view spelled, Spelling spelling, std::string& bytes);

// The byte that a token such as "<0x0A>" stands for.
std::optional<char> byte_of_token(std::string_view spelled);

// Whether an added token has the form <|name|>, which marks a control token whatever type the file gives it.
bool looks_like_control(std::string_view spelled);

// Each token's bytes and kind, and the way back from bytes to a token.
class Vocabulary {
 public:
  Vocabulary(const Metadata& metadata, Spelling spelling);

  TokenId size() const { return static_cast<TokenId>(kinds_.size()); }
  TokenKind kind(TokenId token) const { return kinds_[token]; }
  bool is_control(TokenId token) const {
    return kind(token) == TokenKind::kControl || kind(token) == TokenKind::kUnknown;
  }
  std::string_view bytes(TokenId token) const {
    return {bytes_.data() + offsets_[token], offsets_[token + 1] - offsets_[token]};
  }

  // The token that ordinary text with these bytes is, or kNoToken. Never a control token.
  TokenId find(std::string_view text) const { return index_[position(text, hash(text))].token; }
  // Faster than one at a time for some dozens of texts, whose cache misses then overlap.
  std::vector<TokenId> find_all(std::span<const std::string_view> texts) const;

  // The token that the metadata names under `key`, or else `fallback` if the vocabulary reaches that far.
  std::optional<TokenId> named(const Metadata& metadata, const char* key, TokenId fallback = kNoToken) const;
  std::vector<TokenId> named_list(const Metadata& metadata, const char* key) const;

 private:
  struct Slot {
    uint32_t hash = 0;
    TokenId token = kNoToken;
  };

  static uint32_t hash(std::string_view text) { return static_cast<uint32_t>(keyed_hash(text)); }
  size_t position(std::string_view text, uint32_t text_hash) const;
  void build_index(std::span<const Slot> entries);
  TokenId checked(int64_t token, const char* key) const;

  std::vector<TokenKind> kinds_;
  std::string bytes_;
  std::vector<size_t> offsets_;
  std::vector<Slot> index_;
};

}  // namespace wayra::tokenizer
