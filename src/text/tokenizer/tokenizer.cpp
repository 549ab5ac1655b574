#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "text/tokenizer/encoder.h"
#include "text/tokenizer/end_tokens.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/special_tokens.h"
#include "text/tokenizer/unicode.h"
#include "text/utf8_stream.h"

namespace wayra {
namespace {

using namespace tokenizer;

enum class Algorithm : uint8_t { kByteLevelBpe, kSentencePiece, kSentencePieceByRank, kWordPiece };

constexpr TokenId kSentencePieceBos = 1;
constexpr TokenId kSentencePieceEos = 2;
constexpr TokenId kBertClass = 101;
constexpr TokenId kBertSeparator = 102;

std::string pre_tokenizer_name(const Metadata& metadata) {
  const std::string name = metadata.text(keys::kPre).value_or("");
  return name.empty() ? "default" : name;
}

Algorithm read_algorithm(const Metadata& metadata) {
  const std::string model = metadata.text(keys::kModel).value_or("none");
  if (model == "llama") return Algorithm::kSentencePiece;
  if (model == "bert") return Algorithm::kWordPiece;
  if (model == "gemma4") return Algorithm::kSentencePieceByRank;
  if (model == "gpt2") return Algorithm::kByteLevelBpe;
  require(model != "none" && model != "no_vocab", "the model has no tokenizer: {} is missing or \"none\"",
          keys::kModel);
  fail("{} is \"{}\"; Wayra has the tokenizers gpt2, llama, gemma4 and bert", keys::kModel, printable(model));
}

// The bytes [begin, end) of a text.
struct Range {
  size_t begin, end;
};

}  // namespace

struct Tokenizer::Parts {
  Parts(const Metadata& metadata, Algorithm algorithm)
      : vocabulary(metadata, algorithm == Algorithm::kByteLevelBpe ? Spelling::kByteLevel : Spelling::kMarkedSpaces),
        specials(metadata, vocabulary),
        bos(vocabulary.named(metadata, keys::kBos,
                             algorithm == Algorithm::kSentencePiece ? kSentencePieceBos : kNoToken)),
        eos(vocabulary.named(metadata, keys::kEos,
                             algorithm == Algorithm::kSentencePiece ? kSentencePieceEos : kNoToken)),
        end_tokens(find_end_tokens(metadata, vocabulary, eos)) {
    if (algorithm == Algorithm::kWordPiece) {
      encoder = make_word_piece(metadata, vocabulary);
      if (!bos) bos = vocabulary.named(metadata, keys::kClass, kBertClass);
      // BERT always needs its frame, whatever the file's flags say.
      prefix = bos;
      suffix = vocabulary.named(metadata, keys::kSeparator, kBertSeparator);
      return;
    }
    bool adds_bos = true;
    if (algorithm == Algorithm::kByteLevelBpe) {
      const PreTokenizerSpec& spec = pre_tokenizer_named(pre_tokenizer_name(metadata));
      encoder = make_byte_level_bpe(metadata, vocabulary, spec);
      adds_bos = spec.adds_bos;
    } else {
      encoder = make_sentence_piece(metadata, vocabulary, algorithm == Algorithm::kSentencePieceByRank);
    }
    // Early Gemma 4 files say false by mistake.
    const bool needs_bos = algorithm == Algorithm::kSentencePieceByRank;
    if (needs_bos || metadata.boolean(keys::kAddBos).value_or(adds_bos)) prefix = bos;
    if (metadata.boolean(keys::kAddEos).value_or(false)) suffix = eos;
  }

  // `trusted` is in ascending order, with gaps between the ranges.
  std::vector<TokenId> encode(std::string_view text, std::span<const Range> trusted, EncodeOptions options) const {
    std::vector<TokenId> tokens;
    if (!options.parse_special) trusted = {};
    size_t done = 0;
    const SpecialTokens::Special* previous = nullptr;
    for (size_t position = 0; position < text.size(); ++position) {
      if (!specials.can_start_with(text[position])) continue;
      while (!trusted.empty() && trusted[0].end <= position) trusted = trusted.subspan(1);
      const size_t trusted_bytes = !trusted.empty() && trusted[0].begin <= position ? trusted[0].end - position : 0;
      const SpecialTokens::Special* special = specials.longest_at(text.substr(position), trusted_bytes);
      if (special == nullptr) continue;

      append_between(previous, text.substr(done, position - done), special, tokens);
      tokens.push_back(special->token);
      previous = special;
      done = position + special->size;
      position = done - 1;
    }
    append_between(previous, text.substr(done), nullptr, tokens);

    if (options.add_special && prefix && (tokens.empty() || tokens[0] != *prefix))
      tokens.insert(tokens.begin(), *prefix);
    if (options.add_special && suffix) tokens.push_back(*suffix);
    return tokens;
  }

  void append_between(const SpecialTokens::Special* before, std::string_view text, const SpecialTokens::Special* after,
                      std::vector<TokenId>& tokens) const {
    std::string repaired;
    if (!is_valid_utf8(text)) {
      repaired = to_valid_utf8(text);
      text = repaired;
    }
    if (before != nullptr && before->strips_after) text = without_leading_whitespace(text);
    if (after != nullptr && after->strips_before) text = without_trailing_whitespace(text);
    if (!text.empty()) encoder->append(text, before == nullptr, tokens);
  }

  Vocabulary vocabulary;
  SpecialTokens specials;
  std::optional<TokenId> bos, eos;
  std::vector<TokenId> end_tokens;
  std::optional<TokenId> prefix, suffix;  // what `add_special` adds
  std::unique_ptr<Encoder> encoder;
};

Tokenizer::Tokenizer(const Metadata& metadata) : parts_(std::make_unique<Parts>(metadata, read_algorithm(metadata))) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  const Range whole{0, text.size()};
  return parts_->encode(text, {&whole, 1}, options);
}

std::vector<TokenId> Tokenizer::encode(const PromptText& prompt, EncodeOptions options) const {
  std::string text;
  std::vector<Range> trusted;
  for (const TextSpan& span : prompt) {
    const size_t begin = text.size();
    text += span.text;
    if (!span.trusted) continue;
    if (trusted.empty() || trusted.back().end != begin) trusted.push_back({begin, begin});
    trusted.back().end = text.size();
  }
  return parts_->encode(text, trusted, options);
}

std::string_view Tokenizer::bytes(TokenId token) const {
  return token >= 0 && token < size() ? parts_->vocabulary.bytes(token) : std::string_view();
}

bool Tokenizer::is_control(TokenId token) const {
  return token >= 0 && token < size() && parts_->vocabulary.is_control(token);
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, bool show_control) const {
  std::string text;
  for (const TokenId token : tokens) {
    if (show_control || !is_control(token)) text += bytes(token);
  }
  return to_valid_utf8(text);
}

int64_t Tokenizer::size() const { return parts_->vocabulary.size(); }
std::optional<TokenId> Tokenizer::bos() const { return parts_->bos; }
std::optional<TokenId> Tokenizer::eos() const { return parts_->eos; }
bool Tokenizer::adds_bos() const { return parts_->prefix.has_value(); }
const std::vector<TokenId>& Tokenizer::end_tokens() const { return parts_->end_tokens; }
bool Tokenizer::ends_generation(TokenId token) const { return std::ranges::binary_search(parts_->end_tokens, token); }

}  // namespace wayra
