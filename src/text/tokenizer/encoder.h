#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/vocabulary.h"

namespace wayra::tokenizer {

// Encodes the text between special tokens.
class Encoder {
 public:
  virtual ~Encoder() = default;

  // `text` is valid UTF-8 and not empty. `first` tells that nothing came before it.
  virtual void append(std::string_view text, bool first, std::vector<TokenId>& tokens) const = 0;
};

// The vocabulary must outlive the encoder.
std::unique_ptr<Encoder> make_byte_level_bpe(const Metadata& metadata, const Vocabulary& vocabulary,
                                             const PreTokenizerSpec& spec);
// `by_rank`: pairs join in the order of the merges, not of the scores, and by default no space is put before the text.
std::unique_ptr<Encoder> make_sentence_piece(const Metadata& metadata, const Vocabulary& vocabulary, bool by_rank);
std::unique_ptr<Encoder> make_word_piece(const Metadata& metadata, const Vocabulary& vocabulary);

}  // namespace wayra::tokenizer
