#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace wayra {

// One text, or one pair of texts, with its frame of control tokens.
struct EncoderInput {
  std::vector<int32_t> tokens;
  size_t second_text_tokens = 0;  // how many of the last tokens have token type 1
};

// In both, no text can spell a control token. Any thread may call them.
EncoderInput text_input(const Tokenizer& tokenizer, std::string_view text);  // [CLS] text [SEP]
// [CLS] query [SEP] document [SEP], from the query's text_input, which may serve many documents.
EncoderInput pair_input(const Tokenizer& tokenizer, const EncoderInput& query, std::string_view document);

}  // namespace wayra
