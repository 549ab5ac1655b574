#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "text/tokenizer/encoder.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/unicode.h"

namespace wayra::tokenizer {
namespace {

constexpr TokenId kBertUnknown = 100;
constexpr ptrdiff_t kMaxWordCharacters = 100;  // BERT calls a longer word unknown
constexpr int32_t kDottedCapitalI = 0x130;
constexpr int32_t kDotAbove = 0x307;

// The ranges of the `tokenizers` package, which leaves out U+2B820 to U+2B91F.
bool is_ideograph(int32_t character) {
  constexpr auto kRanges = std::to_array<std::pair<int32_t, int32_t>>({{0x3400, 0x4DBF},
                                                                       {0x4E00, 0x9FFF},
                                                                       {0xF900, 0xFAFF},
                                                                       {0x20000, 0x2A6DF},
                                                                       {0x2A700, 0x2B81F},
                                                                       {0x2B920, 0x2CEAF},
                                                                       {0x2F800, 0x2FA1F}});
  return character >= kRanges[0].first && std::ranges::any_of(kRanges, [&](auto range) {
           return character >= range.first && character <= range.second;
         });
}

enum class Role : uint8_t { kLetter, kDropped, kSpace, kOwnWord };

Role role_of(int32_t character, bool strip_accents) {
  if (character == '\t' || character == '\n' || character == '\r') return Role::kSpace;
  const utf8proc_category_t category = utf8proc_category(character);
  if (character == 0xFFFD || category >= UTF8PROC_CATEGORY_CC) return Role::kDropped;
  if (strip_accents && category == UTF8PROC_CATEGORY_MN) return Role::kDropped;
  if (is_whitespace(character)) return Role::kSpace;
  // Every ASCII symbol counts as punctuation.
  const utf8proc_category_t last_punctuation = character < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO;
  const bool punctuation = category >= UTF8PROC_CATEGORY_PC && category <= last_punctuation;
  return punctuation || is_ideograph(character) ? Role::kOwnWord : Role::kLetter;
}

// GGUF marks the pieces that start a word with a space, where BERT marks the others with "##".
class WordPiece final : public Encoder {
 public:
  WordPiece(const Metadata& metadata, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        unknown_(vocabulary.named(metadata, keys::kUnknown, kBertUnknown).value_or(0)),
        lowercase_(metadata.boolean(keys::kLowercase).value_or(true)),
        strip_accents_(metadata.boolean(keys::kStripAccents).value_or(lowercase_)) {
    for (TokenId token = 0; token < vocabulary.size(); ++token) {
      longest_token_ = std::max(longest_token_, vocabulary.bytes(token).size());
    }
  }

  void append(std::string_view text, bool /*first*/, std::vector<TokenId>& tokens) const override {
    std::string word = " ";
    const auto end_word = [&] {
      if (word.size() > 1) append_word(word, tokens);
      word.resize(1);
    };
    for (const int32_t character : characters_of(text)) {
      const Role role = role_of(character, strip_accents_);
      if (role == Role::kSpace || role == Role::kOwnWord) end_word();
      if (role == Role::kLetter || role == Role::kOwnWord) append_letter(word, character);
      if (role == Role::kOwnWord) end_word();
    }
    end_word();
  }

 private:
  std::vector<int32_t> characters_of(std::string_view text) const {
    std::vector<int32_t> characters;
    characters.reserve(text.size());
    if (strip_accents_) {
      decompose(text, characters);
    } else {
      while (!text.empty()) characters.push_back(take_character(text));
    }
    return characters;
  }

  void append_letter(std::string& word, int32_t character) const {
    append_character(word, lowercase_ ? utf8proc_tolower(character) : character);
    // The one letter whose lower case is two characters.
    if (lowercase_ && character == kDottedCapitalI) append_character(word, kDotAbove);
  }

  void append_word(std::string_view word, std::vector<TokenId>& tokens) const {
    const size_t start = tokens.size();
    const auto characters = std::ranges::count_if(word.substr(1), [](char byte) { return !continues_character(byte); });
    if (characters > kMaxWordCharacters || !append_pieces(word, tokens)) {
      tokens.resize(start);
      tokens.push_back(unknown_);
    }
  }

  bool append_pieces(std::string_view word, std::vector<TokenId>& tokens) const {
    while (!word.empty()) {
      size_t size = std::min(word.size(), longest_token_);
      TokenId token = kNoToken;
      for (; size > 0; --size) {
        if (size < word.size() && continues_character(word[size])) continue;
        token = vocabulary_.find(word.substr(0, size));
        if (token != kNoToken) break;
      }
      if (token == kNoToken) return false;
      tokens.push_back(token);
      word.remove_prefix(size);
    }
    return true;
  }

  const Vocabulary& vocabulary_;
  TokenId unknown_;
  bool lowercase_;
  bool strip_accents_;
  size_t longest_token_ = 0;
};

}  // namespace

std::unique_ptr<Encoder> make_word_piece(const Metadata& metadata, const Vocabulary& vocabulary) {
  return std::make_unique<WordPiece>(metadata, vocabulary);
}

}  // namespace wayra::tokenizer
