#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "text/prompt_text.h"

namespace wayra {

using TokenId = int32_t;

struct EncodeOptions {
  // Adds BOS and EOS where the model asks for them. A prompt that already starts with BOS gets no second one.
  bool add_special = true;
  // Whether trusted text can spell a control token.
  bool parse_special = true;
};

// Converts between text and the token ids of one model. Immutable: any number of threads may share one.
class Tokenizer {
 public:
  // Reads the tokenizer.ggml.* keys and keeps no reference to them.
  explicit Tokenizer(const Metadata& metadata);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // All of `text` is trusted. Bytes that are not UTF-8 are read as U+FFFD.
  std::vector<TokenId> encode(std::string_view text, EncodeOptions options = {}) const;
  // A control token counts only where all of it is trusted. Otherwise the ids are those of the joined text.
  std::vector<TokenId> encode(const PromptText& prompt, EncodeOptions options = {}) const;

  // What the token adds to a text: maybe part of a character. Control tokens give their spelling, such as "</s>".
  // Ids outside the vocabulary, which a padded model can produce, give nothing.
  std::string_view bytes(TokenId token) const;
  std::string spelling(std::optional<TokenId> token) const { return std::string(token ? bytes(*token) : ""); }
  bool is_control(TokenId token) const;
  // The tokens' bytes as valid UTF-8, with control tokens left out unless `show_control`.
  std::string decode(std::span<const TokenId> tokens, bool show_control = false) const;

  int64_t size() const;
  std::optional<TokenId> bos() const;
  std::optional<TokenId> eos() const;
  bool adds_bos() const;

  // The tokens that end a reply, in ascending order: EOS, end of turn, end of message.
  const std::vector<TokenId>& end_tokens() const;
  bool ends_generation(TokenId token) const;

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

}  // namespace wayra
