#include "engine/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace wayra {
namespace {

using Logits = std::vector<float>;

int32_t draw(Logits logits, const SamplingOptions& options, const std::vector<int32_t>& history = {}) {
  return Sampler().sample(logits, options, history);
}

// The chain as it is defined: sort everything, and cut it again and again.
std::vector<double> exact_distribution(const Logits& logits, const SamplingOptions& options) {
  std::vector<size_t> kept(logits.size());
  std::iota(kept.begin(), kept.end(), 0);
  std::vector<double> p;
  const auto normalize = [&](double temperature) {
    p.assign(logits.size(), 0);
    double total = 0;
    for (const size_t token : kept) total += p[token] = std::exp(logits[token] / temperature);
    for (double& each : p) each /= total;
  };
  const auto keep_mass = [&](double mass) {
    size_t count = 0;
    for (double total = 0; count < kept.size() && total < mass;) total += p[kept[count++]];
    kept.resize(count);
  };
  const auto by_logit = [&](size_t token) { return -logits[token]; };
  std::ranges::stable_sort(kept, {}, by_logit);
  if (options.top_k > 0) kept.resize(std::min<size_t>(options.top_k, kept.size()));
  if (options.typical_p < 1) {
    normalize(1);
    double entropy = 0;
    for (const size_t token : kept) entropy -= p[token] * std::log(p[token]);
    std::ranges::sort(kept, {}, [&](size_t token) { return std::abs(-std::log(p[token]) - entropy); });
    keep_mass(options.typical_p);
    std::ranges::stable_sort(kept, {}, by_logit);
  }
  normalize(1);
  if (options.top_p < 1) keep_mass(options.top_p);
  std::erase_if(kept, [&, lowest = options.min_p * p[kept[0]]](size_t token) { return p[token] < lowest; });
  normalize(options.temperature);
  return p;
}

TEST(Sampler, DrawsFromTheDistributionThatTheChainDefines) {
  constexpr int kDraws = 20000;
  std::mt19937 random(1);
  Logits logits(60);
  for (float& logit : logits) logit = static_cast<float>(random() % 10000) / 2000;
  const SamplingOptions kinds[] = {
      {},
      {.top_k = 5, .top_p = 1, .min_p = 0, .temperature = 0.5F},
      {.top_k = 0},
      {.top_k = 0, .top_p = 1, .min_p = 0, .temperature = 1.5F},
      {.top_k = 0, .top_p = 0.7F, .min_p = 0, .temperature = 4},
      {.top_k = 0, .top_p = 0.9F, .min_p = 0.3F, .temperature = 4},
      {.top_k = 0, .top_p = 1, .min_p = 0.1F, .temperature = 2},
      {.top_k = 0, .typical_p = 0.5F},
      {.top_k = 30, .typical_p = 0.8F, .top_p = 0.8F, .min_p = 0},
  };
  for (SamplingOptions options : kinds) {
    const std::vector<double> expected = exact_distribution(logits, options);
    std::vector<int> counts(logits.size());
    for (options.seed = 0; options.seed < kDraws; ++options.seed) ++counts.at(draw(logits, options));
    double chi_square = 0;
    int freedom = -1;
    for (size_t token = 0; token < logits.size(); ++token) {
      EXPECT_EQ(counts[token] > 0, expected[token] > 0) << "token " << token;
      if (expected[token] == 0) continue;
      chi_square += std::pow(counts[token] - kDraws * expected[token], 2) / (kDraws * expected[token]);
      ++freedom;
    }
    EXPECT_LT(chi_square, freedom + 4 * std::sqrt(2.0 * freedom));
  }
}

TEST(Sampler, TopKOffDrawsWhatAFullSortWould) {
  std::mt19937 random(2);
  std::normal_distribution<float> normal(0, 3);
  Logits logits(5000);
  for (float& logit : logits) logit = normal(random);
  logits[17] = -INFINITY;  // so that a top_k of one less than the vocabulary cuts nothing
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SamplingOptions options{.top_k = 0, .top_p = 0.9F, .min_p = seed % 2 == 0 ? 0 : 0.001F, .seed = seed};
    const int32_t quick = draw(logits, options);
    options.top_k = 4999;
    EXPECT_EQ(quick, draw(logits, options));
  }
}

TEST(Sampler, DrawsAreUniformOverPositionsAndUnrelatedBetweenSeeds) {
  std::vector<int> cells(64);
  for (int position = 0; position < 64000; ++position) {
    ++cells.at(static_cast<int>(uniform_draw(1, position) * 8) * 8 + static_cast<int>(uniform_draw(2, position) * 8));
  }
  for (const int count : cells) EXPECT_NEAR(count, 1000, 130);
}

TEST(Sampler, GreedyTakesTheFirstOfEquals) {
  EXPECT_EQ(draw({1, 5, 5, 2, 5}, {.temperature = 0}), 1);
  EXPECT_EQ(draw({1, 5, 5, 2, 5}, {.top_k = 0, .top_p = 0}), 1);
}

TEST(Sampler, PenalizesRecentTokens) {
  EXPECT_EQ(draw({4, 3, 0}, {.repeat_penalty = 1.5F, .temperature = 0}, {0}), 1);
  EXPECT_EQ(draw({4, 3, 0}, {.repeat_penalty = 1.2F, .temperature = 0}, {0, 0, 0}), 0);  // once, however often seen
  EXPECT_EQ(draw({-2, -2.5F, -9}, {.repeat_penalty = 1.5F, .temperature = 0}, {0}), 1);
  EXPECT_EQ(draw({4, 3, 0}, {.frequency_penalty = 0.4F, .temperature = 0}, {0, 2, 0}), 0);
  EXPECT_EQ(draw({4, 3, 0}, {.frequency_penalty = 0.4F, .temperature = 0}, {0, 0, 2, 0}), 1);
  EXPECT_EQ(draw({4, 3, 0}, {.presence_penalty = 0.9F, .temperature = 0}, {0, 0}), 0);
  EXPECT_EQ(draw({4, 3, 0}, {.repeat_last_n = 2, .presence_penalty = 2, .temperature = 0}, {0, 2, 2}), 0);
  EXPECT_EQ(draw({4, 3, 0}, {.repeat_last_n = -1, .presence_penalty = 2, .temperature = 0}, {0, 2, 2}), 1);
}

TEST(Sampler, BiasComesBeforePenalties) {
  EXPECT_EQ(draw({4, 3, 0}, {.logit_bias = {{0, -INFINITY}}, .temperature = 0}), 1);
  EXPECT_EQ(draw({4, 3, 0}, {.logit_bias = {{2, 6}}, .repeat_penalty = 2, .temperature = 0}, {2}), 0);
}

TEST(Sampler, RefusesInvalidLogits) {
  for (const int top_k : {0, 1, 2}) {
    EXPECT_EQ(draw({9, 8, 7, 6, 5, NAN}, {.top_k = top_k}), kInvalidLogits);
    EXPECT_EQ(draw({9, INFINITY, 7}, {.top_k = top_k}), kInvalidLogits);
    EXPECT_EQ(draw({-INFINITY, -INFINITY, -INFINITY}, {.top_k = top_k}), kInvalidLogits);
  }
}

TEST(Sampler, TheDeviceTakesWhatItCan) {
  EXPECT_TRUE(device_settings({}, 0));
  EXPECT_TRUE(device_settings({.top_k = 0, .temperature = 0}, 0));
  EXPECT_TRUE(device_settings({.repeat_last_n = 0, .repeat_penalty = 2}, 0));
  EXPECT_FALSE(device_settings({.top_k = 0}, 0));
  EXPECT_FALSE(device_settings({.top_k = kMaxDeviceTopK + 1}, 0));
  EXPECT_FALSE(device_settings({.repeat_penalty = 1.1F}, 0));
  EXPECT_FALSE(device_settings({.typical_p = 0.9F}, 0));
}

}  // namespace
}  // namespace wayra
