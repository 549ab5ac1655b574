#include <array>
#include <string>

#include "text/tokenizer/encoder.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/merges.h"
#include "text/tokenizer/unicode.h"

namespace wayra::tokenizer {
namespace {

class ByteLevelBpe final : public Encoder {
 public:
  ByteLevelBpe(const Metadata& metadata, const Vocabulary& vocabulary, const PreTokenizerSpec& spec)
      : vocabulary_(vocabulary),
        pre_tokenizer_(spec.splits),
        merges_(metadata, vocabulary, Spelling::kByteLevel),
        ignore_merges_(metadata.boolean(keys::kIgnoreMerges).value_or(spec.ignore_merges)),
        nfc_(metadata.boolean(keys::kNfc).value_or(spec.nfc)) {
    for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
      byte_tokens_[byte] = vocabulary.find(std::string(1, static_cast<char>(byte)));
    }
  }

  void append(std::string_view text, bool /*first*/, std::vector<TokenId>& tokens) const override {
    const std::string normalized = nfc_ ? to_nfc(text) : std::string();
    WordCache cache(text.size());
    Merger merger;
    pre_tokenizer_.split(nfc_ ? normalized : text, [&](std::string_view word) {
      cache.append(word, tokens, [&] { append_word(word, merger, tokens); });
    });
  }

 private:
  void append_word(std::string_view word, Merger& merger, std::vector<TokenId>& tokens) const {
    if (const TokenId whole = ignore_merges_ ? vocabulary_.find(word) : kNoToken; whole != kNoToken) {
      tokens.push_back(whole);
      return;
    }
    merger.start(word.size());
    for (size_t i = 0; i < word.size(); ++i) {
      // Some vocabularies lack a few control bytes, which their own tokenizers drop.
      const TokenId token = byte_tokens_[static_cast<uint8_t>(word[i])];
      if (token != kNoToken) merger.add(token, i, i + 1);
    }
    merger.merge([&](const auto& left, const auto& right) { return merges_.find(left.token, right.token); },
                 [&](const auto& symbol) { tokens.push_back(symbol.token); });
  }

  const Vocabulary& vocabulary_;
  PreTokenizer pre_tokenizer_;
  MergeTable merges_;
  bool ignore_merges_;
  bool nfc_;
  std::array<TokenId, 256> byte_tokens_{};
};

}  // namespace

std::unique_ptr<Encoder> make_byte_level_bpe(const Metadata& metadata, const Vocabulary& vocabulary,
                                             const PreTokenizerSpec& spec) {
  return std::make_unique<ByteLevelBpe>(metadata, vocabulary, spec);
}

}  // namespace wayra::tokenizer
