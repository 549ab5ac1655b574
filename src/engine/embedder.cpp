#include "engine/embedder.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "base/error.h"
#include "quant/convert.h"

namespace wayra {
namespace {

Pooling checked_pooling(const EncoderInfo& model, std::optional<Pooling> wanted) {
  const Pooling pooling = wanted.value_or(model.pooling);
  if (pooling != Pooling::rank) return pooling;
  require(model.labels > 0, "this model has no classifier, so it cannot rerank; use a cross-encoder");
  require(model.has_pooler,
          "this file has a classifier but not the pooler before it (cls.weight), which llama.cpp's converter drops, so "
          "its scores would be wrong; run the model's Hugging Face folder, or convert that with `wayra quantize`");
  // RoBERTa and DistilBERT files also say `bert`, but frame a pair or pool it in other ways.
  require(model.token_types > 1, "this model has no token type for a second text; only BERT itself can rerank");
  require(model.labels == 1, "this model's classifier has {} labels, but reranking needs one score", model.labels);
  return pooling;
}

int checked_context(const ModelInfo& model, int wanted) {
  require(wanted >= 0 && wanted <= model.trained_context,
          "this model has positions for {} tokens, so it cannot run a context of {}", model.trained_context, wanted);
  return wanted > 0 ? wanted : static_cast<int>(model.trained_context);
}

std::vector<float> mean_row(std::span<const float> rows, size_t width) {
  std::vector<float> mean(width);
  for (size_t first = 0; first < rows.size(); first += width) {
    std::ranges::transform(mean, rows.subspan(first, width), mean.begin(), std::plus{});
  }
  const float share = static_cast<float>(width) / static_cast<float>(rows.size());
  for (float& value : mean) value *= share;
  return mean;
}

void scale_to_norm(std::span<float> row, int norm) {
  constexpr double kNearInt16Limit = 32760;
  double largest = 0;
  for (const double value : row) largest = std::max(largest, std::abs(value));
  if (norm < 0 || largest == 0) return;
  double length = largest / kNearInt16Limit;
  if (norm > 0) {
    // Shares of the largest cannot overflow under any power.
    double sum = 0;
    for (const double value : row) {
      const double share = std::abs(value) / largest;
      sum += norm == 2 ? share * share : std::pow(share, norm);
    }
    length = largest * std::pow(sum, 1.0 / norm);
  }
  for (float& value : row) value = static_cast<float>(value / length);
}

}  // namespace

Embedder::Embedder(const Model& model, Device& device, const EmbedderOptions& options)
    : model_(model.info()),
      pooling_(checked_pooling(model_.require_encoder(), options.pooling)),
      context_(checked_context(model_, options.context)),
      runner_(model, device, pooling_, context_, options.cache_type) {}

void Embedder::check(std::span<const EncoderInput> inputs) const {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const std::vector<int32_t>& tokens = inputs[index].tokens;
    require(!tokens.empty(), "input {} has no tokens", index);
    require(std::ssize(tokens) <= context_, "input {} has {} tokens, but the context holds {}; shorten or split it",
            index, tokens.size(), context_);
    require(inputs[index].second_text_tokens <= tokens.size(), "input {} is shorter than its second text", index);
    for (const int32_t token : tokens) {
      require(token >= 0 && token < model_.vocabulary, "input {} holds token {}, but the vocabulary has {} tokens",
              index, token, model_.vocabulary);
    }
  }
}

std::vector<std::vector<float>> Embedder::embed(std::span<const EncoderInput> inputs, std::optional<int> norm,
                                                const std::function<void()>& before_step) {
  require(pooling_ != Pooling::rank, "this model is set to rerank; for embeddings, choose another --pooling");
  const int chosen = norm.value_or(model_.require_encoder().normalized ? 2 : -1);
  require(chosen >= -1, "the norm of an embedding must be -1 (none) or more, not {}", chosen);
  std::vector<std::vector<float>> results = pooled(inputs, before_step);
  if (pooling_ == Pooling::none) return results;
  for (std::vector<float>& row : results) scale_to_norm(row, chosen);
  return results;
}

std::vector<float> Embedder::score(std::span<const EncoderInput> pairs) {
  require(pooling_ == Pooling::rank, "reranking needs a cross-encoder, run with --pooling rank");
  std::vector<float> scores;
  for (const std::vector<float>& row : pooled(pairs)) scores.push_back(row[0]);
  return scores;
}

std::vector<std::vector<float>> Embedder::pooled(std::span<const EncoderInput> inputs,
                                                 const std::function<void()>& before_step) {
  check(inputs);
  const auto launch = [&] {
    if (before_step) before_step();
    const auto taken = inputs.first(runner_.fitting(inputs));
    inputs = inputs.subspan(taken.size());
    return std::pair{taken, taken.empty() ? std::future<std::vector<std::byte>>() : runner_.run(taken)};
  };
  std::vector<std::vector<float>> results;
  // The device runs the next step while the host pools this one's rows.
  for (auto next = launch(); !next.first.empty();) {
    auto [taken, queued] = std::exchange(next, launch());
    const std::vector<std::byte> bytes = queued.get();
    const auto* first = reinterpret_cast<const float*>(bytes.data());
    for (const EncoderInput& input : taken) {
      const std::span rows(first, static_cast<size_t>(runner_.rows(input)) * width());
      first += rows.size();
      results.push_back(pooling_ == Pooling::mean ? mean_row(rows, width()) : std::vector(rows.begin(), rows.end()));
      require(all_finite(results.back()), "the model gave a NaN or an infinity; its weights may be damaged");
    }
  }
  return results;
}

}  // namespace wayra
