#include "engine/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"

namespace wayra {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A histogram of mass by distance from the top logit shows where top-p will cut. Past its end, 32 below the top, a
// whole vocabulary weighs less than a float can add to 1.
constexpr int kBands = 512;
constexpr float kBandWidth = 1.0F / 16;

bool has_penalty(const SamplingOptions& options) {
  return options.repeat_last_n != 0 &&
         (options.repeat_penalty != 1 || options.frequency_penalty != 0 || options.presence_penalty != 0);
}

// The steps of SplitMix64 that scramble its counter.
uint64_t mix(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

SampleSettings settings_for(const SamplingOptions& options, int64_t position) {
  return {.top_k = options.temperature <= 0 ? 1 : options.top_k,
          .top_p = options.top_p,
          .min_p = options.min_p,
          .temperature = options.temperature,
          .uniform = uniform_draw(options.seed, position)};
}

}  // namespace

void SamplingOptions::ban(std::span<const int32_t> tokens) {
  for (const int32_t token : tokens) logit_bias.push_back({token, -kInfinity});
}

void SamplingOptions::validate(int64_t vocabulary) const {
  for (const auto& [token, bias] : logit_bias) {
    require(token >= 0 && token < vocabulary, "the logit bias names token {}, but the vocabulary has {} tokens", token,
            vocabulary);
    require(bias < kInfinity, "the logit bias of token {} must be a number or -inf, not {}", token, bias);
  }
  require(repeat_last_n >= -1, "repeat-last-n must be -1 or more, not {}", repeat_last_n);
  require(repeat_penalty > 0 && repeat_penalty < kInfinity, "repeat-penalty must be above 0, not {}", repeat_penalty);
  require(std::isfinite(frequency_penalty), "frequency-penalty must be finite, not {}", frequency_penalty);
  require(std::isfinite(presence_penalty), "presence-penalty must be finite, not {}", presence_penalty);
  require(typical_p >= 0 && typical_p <= 1, "typical-p must be from 0 to 1, not {}", typical_p);
  require(top_p >= 0 && top_p <= 1, "top-p must be from 0 to 1, not {}", top_p);
  require(min_p >= 0 && min_p <= 1, "min-p must be from 0 to 1, not {}", min_p);
  require(std::isfinite(temperature), "the temperature must be finite, not {}", temperature);
}

void to_log_probabilities(std::span<float> logits) {
  const float top = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  require(
      std::isfinite(total),
      "the model's output holds NaN or infinity; its weights are probably damaged, so download or convert it again");
  const auto log_total = static_cast<float>(std::log(total));
  for (float& logit : logits) logit = logit - top - log_total;
}

float uniform_draw(uint64_t seed, int64_t position) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const uint64_t bits = mix(mix(seed + kGoldenRatio) + static_cast<uint64_t>(position) * kGoldenRatio);
  return static_cast<float>(bits >> 40) * 0x1p-24F;
}

void add_logit_bias(std::span<float> logits, std::span<const LogitBias> biases) {
  for (const auto& [token, bias] : biases) logits[token] += bias;
}

std::optional<SampleSettings> device_settings(const SamplingOptions& options, int64_t position) {
  const SampleSettings settings = settings_for(options, position);
  if (has_penalty(options) || options.typical_p < 1 || settings.top_k < 1 || settings.top_k > kMaxDeviceTopK) {
    return std::nullopt;
  }
  return settings;
}

int32_t Sampler::sample(std::span<float> logits, const SamplingOptions& options, std::span<const int32_t> history) {
  add_logit_bias(logits, options.logit_bias);
  if (has_penalty(options)) penalize(logits, options, history);

  SampleSettings settings = settings_for(options, std::ssize(history));
  const bool typical = options.typical_p < 1;
  const int top_k = typical ? options.top_k : settings.top_k;  // the typical set may leave out the likeliest token
  const bool keeps_all = top_k <= 0 || top_k >= std::ssize(logits);
  if (!keep_top(logits, keeps_all ? 1 : static_cast<size_t>(top_k))) return kInvalidLogits;
  if (typical) {
    if (keeps_all) keep_from(logits, std::numeric_limits<float>::lowest());
    keep_typical(options.typical_p);
  } else if (keeps_all) {
    keep_reachable(logits, settings);
  }
  if (options.temperature <= 0) return candidates_.front().token;

  kept_logits_.resize(candidates_.size());
  std::ranges::transform(candidates_, kept_logits_.begin(), &Candidate::logit);
  return candidates_[draw_candidate(kept_logits_.data(), static_cast<int>(kept_logits_.size()), settings)].token;
}

Logprobs Sampler::logprobs(std::span<float> logits, int32_t chosen, int alternatives) {
  to_log_probabilities(logits);
  Logprobs result{.chosen = logits[chosen]};
  if (alternatives > 0 && keep_top(logits, static_cast<size_t>(alternatives))) {
    for (const Candidate& candidate : candidates_) result.top.push_back({candidate.token, candidate.logit});
  }
  return result;
}

void Sampler::penalize(std::span<float> logits, const SamplingOptions& options, std::span<const int32_t> history) {
  if (options.repeat_last_n > 0) history = history.last(std::min<size_t>(history.size(), options.repeat_last_n));
  recent_.assign(history.begin(), history.end());
  std::ranges::sort(recent_);
  for (auto first = recent_.begin(); first != recent_.end();) {
    const auto end = std::upper_bound(first, recent_.end(), *first);
    float& logit = logits[*first];
    logit = logit > 0 ? logit / options.repeat_penalty : logit * options.repeat_penalty;
    logit -= static_cast<float>(end - first) * options.frequency_penalty + options.presence_penalty;
    first = end;
  }
}

// Leaves the `count` likeliest tokens in order, or returns false if the logits are invalid. After the first few
// hundred, nearly every logit fails one comparison and costs nothing more.
bool Sampler::keep_top(std::span<const float> logits, size_t count) {
  const auto trim = [&] {
    std::nth_element(candidates_.begin(), candidates_.begin() + static_cast<ptrdiff_t>(count - 1), candidates_.end());
    candidates_.resize(count);
  };
  candidates_.clear();
  float bar = -kInfinity;
  for (size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] <= bar) continue;
    if (!std::isfinite(logits[token])) return false;
    candidates_.push_back({logits[token], static_cast<int32_t>(token)});
    if (candidates_.size() == 2 * count) {
      trim();
      bar = candidates_.back().logit;
    }
  }
  if (candidates_.size() > count) trim();
  std::sort(candidates_.begin(), candidates_.end());
  return !candidates_.empty();
}

void Sampler::keep_from(std::span<const float> logits, float lowest) {
  candidates_.clear();
  for (size_t token = 0; token < logits.size(); ++token) {
    if (logits[token] >= lowest) candidates_.push_back({logits[token], static_cast<int32_t>(token)});
  }
}

// With top-k off, widens the one likeliest candidate to those that top-p and min-p might keep, so that the whole
// vocabulary is never sorted. `settings.top_p` becomes a share of their mass.
void Sampler::keep_reachable(std::span<const float> logits, SampleSettings& settings) {
  const Candidate top = candidates_.front();
  float lowest = settings.min_p > 0 ? top.logit + std::log(settings.min_p) : std::numeric_limits<float>::lowest();
  if (settings.top_p >= 1) {
    // Nothing more is cut, and the draw itself needs only the likeliest to come first.
    keep_from(logits, lowest);
    std::swap(candidates_.front(), *std::ranges::find(candidates_, top.token, &Candidate::token));
    return;
  }
  std::array<double, kBands> masses{};
  for (const float logit : logits) {
    const float band = std::min((top.logit - logit) / kBandWidth, float{kBands - 1});
    masses[static_cast<int>(band)] += std::exp(logit - top.logit);
  }
  const double total = std::accumulate(masses.begin(), masses.end(), 0.0);
  int bands = 0;
  for (double mass = 0; bands < kBands && mass < settings.top_p * total; ++bands) mass += masses[bands];
  lowest = std::max(lowest, top.logit - static_cast<float>(bands + 1) * kBandWidth);  // one more, against rounding
  keep_from(logits, lowest);
  std::sort(candidates_.begin(), candidates_.end());
  double kept = 0;
  for (const Candidate& candidate : candidates_) kept += std::exp(candidate.logit - top.logit);
  settings.top_p = static_cast<float>(settings.top_p * total / kept);
}

// Keeps the tokens whose surprise is nearest the entropy, until their mass passes `typical_p`.
void Sampler::keep_typical(float typical_p) {
  const float top = std::min_element(candidates_.begin(), candidates_.end())->logit;
  double total = 0;
  double weighted = 0;
  for (const Candidate& candidate : candidates_) {
    const double weight = std::exp(candidate.logit - top);
    total += weight;
    weighted += weight * candidate.logit;
  }
  // Surprise less entropy is the mean logit less the token's.
  const auto farther = [mean = weighted / total](const Candidate& a, const Candidate& b) {
    return std::pair(std::abs(a.logit - mean), a.token) > std::pair(std::abs(b.logit - mean), b.token);
  };
  std::ranges::make_heap(candidates_, farther);
  auto first_kept = candidates_.end();
  for (double kept = 0; first_kept != candidates_.begin() && kept <= typical_p * total;) {
    std::pop_heap(candidates_.begin(), first_kept--, farther);
    kept += std::exp(first_kept->logit - top);
  }
  candidates_.erase(candidates_.begin(), first_kept);
  std::sort(candidates_.begin(), candidates_.end());
}

}  // namespace wayra
