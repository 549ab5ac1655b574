#include "engine/scorer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "engine/sampler.h"

namespace wayra {
namespace {

// Of logits in one step. A chunk that has more is scored in pieces.
constexpr size_t kLogitsBytes = size_t{64} << 20;

int outputs_per_step(const ChunkedText& text, size_t vocabulary) {
  return static_cast<int>(std::clamp<size_t>(kLogitsBytes / sizeof(float) / vocabulary, 1, text.scored_per_chunk()));
}

void compare(std::span<const float> ours, std::span<const float> base, int32_t target, TokenScore& score) {
  score.base_surprise = -base[target];
  score.same_top = std::ranges::max_element(ours) - ours.begin() == std::ranges::max_element(base) - base.begin();
  for (size_t token = 0; token < base.size(); ++token) {
    // The file does not tell lower probabilities apart.
    if (base[token] > -BaseLogits::kRange) score.divergence += std::exp(base[token]) * (base[token] - ours[token]);
  }
  require(std::isfinite(score.base_surprise + score.divergence),
          "the file of base logits is damaged: it holds NaN or infinity");
}

}  // namespace

Scorer::Scorer(const Model& model, Device& device, const ChunkedText& text, const ScorerOptions& options)
    : text_(text),
      options_(options),
      vocabulary_(static_cast<size_t>(model.info().vocabulary)),
      runner_(model, device,
              {.context = text.context,
               .max_outputs = outputs_per_step(text, vocabulary_),
               .cache_types = options.cache_types}),
      threads_(options.threads),
      pages_(static_cast<size_t>(pages_for(text.context))) {
  if (options.base != nullptr) {
    require(options.base->vocabulary == vocabulary_,
            "the base logits have a vocabulary of {} tokens but the model has {}", options.base->vocabulary,
            vocabulary_);
  }
  const int32_t highest = std::max(std::ranges::max(text.tokens), options.bos.value_or(0));
  require(highest < model.info().vocabulary, "the text holds token {}, but the model's vocabulary has {} tokens",
          highest, vocabulary_);
  std::iota(pages_.begin(), pages_.end(), 0);
}

std::vector<TokenScore> Scorer::score(size_t chunk) {
  std::vector<int32_t> tokens(text_.chunk(chunk).begin(), text_.chunk(chunk).end() - 1);  // the last predicts nothing
  if (options_.bos) tokens[0] = *options_.bos;
  std::vector<TokenScore> scores(static_cast<size_t>(text_.scored_per_chunk()));
  const auto size = static_cast<int>(tokens.size());
  Piece previous;
  for (int position = 0; position < size;) {
    const int outputs_end = std::max(position, text_.first_scored()) + runner_.options().max_outputs;
    const int end = std::min({size, position + runner_.max_tokens(), outputs_end});
    Piece next = launch(tokens, position, end - position);  // a GPU works on it while the host scores the last
    score_piece(previous, chunk, scores);
    previous = std::move(next);
    position = end;
  }
  score_piece(previous, chunk, scores);
  return scores;
}

Scorer::Piece Scorer::launch(std::span<const int32_t> tokens, int position, int count) {
  const int first = std::max(position, text_.first_scored());
  const int outputs = std::max(position + count - first, 0);
  const SequenceInput input{
      .tokens = tokens.subspan(position, count), .position = position, .pages = pages_, .outputs = outputs};
  return {runner_.run({Phase::prefill, {input}}), first, outputs};
}

void Scorer::score_piece(Piece& piece, size_t chunk, std::span<TokenScore> scores) {
  piece.result.wait();
  const size_t row_bytes = BaseLogits::row_bytes(vocabulary_);
  std::vector<std::byte> saved(options_.save != nullptr ? piece.outputs * row_bytes : 0);
  threads_.for_each(piece.outputs, [&](int64_t output, int) {
    const auto position = static_cast<size_t>(piece.first + output);
    const size_t row = position - text_.first_scored();
    const int32_t target = text_.chunk(chunk)[position + 1];
    const std::span<float> ours = piece.result.logits(static_cast<int>(output));
    to_log_probabilities(ours);
    scores[row].surprise = -ours[target];
    if (options_.save != nullptr) BaseLogits::encode_row(ours, &saved[output * row_bytes]);
    if (options_.base != nullptr) {
      std::vector<float> base(vocabulary_);
      options_.base->decode_row(chunk * scores.size() + row, base);
      compare(ours, base, target, scores[row]);
    }
  });
  if (options_.save != nullptr) options_.save->write(saved);
}

}  // namespace wayra
