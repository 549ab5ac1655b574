#include "text/tokenizer/vocabulary.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <limits>

#include "base/error.h"
#include "text/tokenizer/end_tokens.h"
#include "text/tokenizer/keys.h"

namespace wayra::tokenizer {
namespace {

// Printable Latin-1 characters stand for themselves, and the other 68 bytes take U+0100 onwards. -1: no byte.
constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 0x144> table{};
  table.fill(-1);
  size_t spare = 0x100;
  for (int16_t byte = 0; byte < 0x100; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    table[printable ? byte : spare++] = byte;
  }
  return table;
}();

bool append_byte_level(std::string_view spelled, std::string& bytes) {
  const size_t start = bytes.size();
  for (size_t i = 0; i < spelled.size(); ++i) {
    size_t character = static_cast<uint8_t>(spelled[i]);
    if (character >= 0x80) {
      const bool two_bytes = (character & 0xE0) == 0xC0 && ++i < spelled.size();
      character = two_bytes ? (character & 0x1F) << 6 | (spelled[i] & 0x3F) : kByteOfCharacter.size();
    }
    if (character >= kByteOfCharacter.size() || kByteOfCharacter[character] < 0) {
      bytes.resize(start);
      bytes += spelled;
      return false;
    }
    bytes += static_cast<char>(kByteOfCharacter[character]);
  }
  return true;
}

bool append_space_marked(std::string_view spelled, std::string& bytes) {
  const bool reachable = spelled.find(' ') == std::string_view::npos;
  while (!spelled.empty()) {
    const bool space = spelled.starts_with(kSpaceMark);
    bytes += space ? ' ' : spelled[0];
    spelled.remove_prefix(space ? kSpaceMark.size() : 1);
  }
  return reachable;
}

// Older converters left some control and byte tokens unmarked.
TokenKind corrected(TokenKind kind, std::string_view spelled, Spelling spelling) {
  if (spelling == Spelling::kMarkedSpaces && byte_of_token(spelled)) return TokenKind::kByte;
  if (kind == TokenKind::kByte) return TokenKind::kNormal;
  if (kind == TokenKind::kUserDefined && looks_like_control(spelled)) return TokenKind::kControl;
  return is_end_of_turn_marker(spelled) ? TokenKind::kControl : kind;
}

std::vector<TokenKind> read_kinds(const Metadata& metadata, const std::vector<std::string>& tokens, Spelling spelling) {
  const auto types = metadata.integers(keys::kTypes).value_or(std::vector<int64_t>(tokens.size(), 1));
  require(types.size() >= tokens.size(), "{} has {} entries for {} tokens", keys::kTypes, types.size(), tokens.size());
  std::vector<TokenKind> kinds(tokens.size());
  for (size_t i = 0; i < tokens.size(); ++i) {
    require(types[i] >= 0 && types[i] <= static_cast<int>(TokenKind::kByte), "{}: token {} has the unknown type {}",
            keys::kTypes, i, types[i]);
    kinds[i] = corrected(types[i] == 0 ? TokenKind::kNormal : static_cast<TokenKind>(types[i]), tokens[i], spelling);
  }
  return kinds;
}

}  // namespace

bool append_unspelled(std::string_view spelled, Spelling spelling, std::string& bytes) {
  return spelling == Spelling::kByteLevel ? append_byte_level(spelled, bytes) : append_space_marked(spelled, bytes);
}

std::optional<char> byte_of_token(std::string_view spelled) {
  if (spelled.size() != 6 || !spelled.starts_with("<0x") || !spelled.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&spelled[3], &spelled[5], byte, 16).ptr != &spelled[5]) return std::nullopt;
  return static_cast<char>(byte);
}

bool looks_like_control(std::string_view spelled) {
  if (spelled == R"(<|"|>)") return false;  // Gemma's quotation mark in tool calls
  return (spelled.starts_with("<|") && spelled.ends_with("|>")) ||
         (spelled.starts_with("<｜") && spelled.ends_with("｜>"));
}

Vocabulary::Vocabulary(const Metadata& metadata, Spelling spelling) {
  const std::vector<std::string>* tokens = metadata.texts(keys::kTokens);
  if (tokens == nullptr || tokens->empty()) fail("the model has no vocabulary: {} is missing or empty", keys::kTokens);
  require(std::ssize(*tokens) <= kMaxTokens, "{} has {} entries; the limit is {}", keys::kTokens, tokens->size(),
          kMaxTokens);
  kinds_ = read_kinds(metadata, *tokens, spelling);
  std::vector<Slot> entries;
  entries.reserve(tokens->size());
  offsets_.reserve(tokens->size() + 1);
  offsets_.push_back(0);

  for (TokenId token = 0; token < size(); ++token) {
    const std::string& spelled = (*tokens)[token];
    require(spelled.size() <= kMaxTokenBytes, "{}: token {} has {} bytes; the limit is {}", keys::kTokens, token,
            spelled.size(), kMaxTokenBytes);
    bool reachable = false;
    if (kind(token) == TokenKind::kNormal ||
        (kind(token) == TokenKind::kUserDefined && spelling == Spelling::kMarkedSpaces)) {
      reachable = append_unspelled(spelled, spelling, bytes_);
    } else if (kind(token) == TokenKind::kByte) {
      bytes_ += byte_of_token(spelled).value_or(0);
    } else if (kind(token) != TokenKind::kUnused) {
      bytes_ += spelled;
    }
    offsets_.push_back(bytes_.size());
    if (reachable && !spelled.empty()) entries.push_back({hash(bytes(token)), token});
  }
  build_index(entries);
}

size_t Vocabulary::position(std::string_view text, uint32_t text_hash) const {
  const size_t mask = index_.size() - 1;
  for (size_t index = text_hash & mask;; index = (index + 1) & mask) {
    const Slot& slot = index_[index];
    if (slot.token == kNoToken || (slot.hash == text_hash && bytes(slot.token) == text)) return index;
  }
}

void Vocabulary::build_index(std::span<const Slot> entries) {
  constexpr size_t kAhead = 8;
  index_.resize(std::bit_ceil(entries.size() * 3 / 2 + 2));
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i + kAhead < entries.size()) __builtin_prefetch(&index_[entries[i + kAhead].hash & (index_.size() - 1)]);
    Slot& slot = index_[position(bytes(entries[i].token), entries[i].hash)];
    if (slot.token == kNoToken) slot = entries[i];
  }
}

std::vector<TokenId> Vocabulary::find_all(std::span<const std::string_view> texts) const {
  const size_t mask = index_.size() - 1;
  std::vector<uint32_t> hashes(texts.size());
  std::vector<TokenId> tokens(texts.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    hashes[i] = hash(texts[i]);
    __builtin_prefetch(&index_[hashes[i] & mask]);
  }
  for (size_t i = 0; i < texts.size(); ++i) {
    tokens[i] = std::max(index_[hashes[i] & mask].token, 0);  // a guess, until the last loop
    __builtin_prefetch(&offsets_[tokens[i]]);
  }
  for (const TokenId guess : tokens) __builtin_prefetch(bytes(guess).data());
  for (size_t i = 0; i < texts.size(); ++i) tokens[i] = index_[position(texts[i], hashes[i])].token;
  return tokens;
}

TokenId Vocabulary::checked(int64_t token, const char* key) const {
  require(token >= 0 && token < size(), "{} names token {}, but the vocabulary has {} tokens", key, token, size());
  return static_cast<TokenId>(token);
}

std::optional<TokenId> Vocabulary::named(const Metadata& metadata, const char* key, TokenId fallback) const {
  const std::optional<int64_t> token = metadata.integer(key);
  if (!token) return fallback != kNoToken && fallback < size() ? std::optional(fallback) : std::nullopt;
  if (*token == kNoToken || *token == std::numeric_limits<uint32_t>::max()) return std::nullopt;
  return checked(*token, key);
}

std::vector<TokenId> Vocabulary::named_list(const Metadata& metadata, const char* key) const {
  std::vector<TokenId> tokens;
  for (const int64_t token : metadata.integers(key).value_or(std::vector<int64_t>{})) {
    tokens.push_back(checked(token, key));
  }
  return tokens;
}

}  // namespace wayra::tokenizer
