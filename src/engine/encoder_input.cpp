#include "engine/encoder_input.h"

#include "base/error.h"

namespace wayra {

EncoderInput text_input(const Tokenizer& tokenizer, std::string_view text) {
  return {tokenizer.encode(text, {.parse_special = false})};
}

EncoderInput pair_input(const Tokenizer& tokenizer, const EncoderInput& query, std::string_view document) {
  EncoderInput pair = query;
  const std::vector<int32_t> second = text_input(tokenizer, document).tokens;
  require(tokenizer.adds_bos() && !second.empty(), "the model's tokenizer has no frame for a pair of texts");
  pair.tokens.insert(pair.tokens.end(), second.begin() + 1, second.end());
  pair.second_text_tokens = second.size() - 1;
  return pair;
}

}  // namespace wayra
