#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace wayra::tokenizer {

// Cuts text around each match of a regular expression. The matches and what lies between them all become pieces.
struct Split {
  std::string_view pattern;
  bool in_thousands = false;  // a match is cut again, into threes counted from its end
};

// What a value of tokenizer.ggml.pre means.
struct PreTokenizerSpec {
  std::vector<std::string_view> names;  // the first is the one to write
  std::vector<Split> splits;            // each works on the pieces of the one before
  bool ignore_merges = false;           // a word that is in the vocabulary is one token
  bool nfc = false;
  bool adds_bos = false;
};

// What a ByteLevel step in tokenizer.json splits by.
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

std::span<const PreTokenizerSpec> pre_tokenizer_specs();
const PreTokenizerSpec& pre_tokenizer_named(std::string_view name);

// Cuts text into the words that merges may not cross.
class PreTokenizer {
 public:
  explicit PreTokenizer(std::span<const Split> splits);
  ~PreTokenizer();

  // `text` is valid UTF-8. The words are not empty, and joined they give `text`.
  void split(std::string_view text, const std::function<void(std::string_view)>& take_word) const;

 private:
  struct Stage;
  class Run;

  std::vector<Stage> stages_;
};

}  // namespace wayra::tokenizer
