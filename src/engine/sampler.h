#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/sampling.h"

namespace wayra {

struct LogitBias {
  int32_t token;
  float bias;  // -infinity bans the token
};

// llama.cpp's chain, in its order and with its defaults.
struct SamplingOptions {
  std::vector<LogitBias> logit_bias;
  int repeat_last_n = 64;  // tokens that the three penalties look back on, the prompt's included; -1 is all
  float repeat_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  int top_k = 40;  // 0 or less keeps all
  float typical_p = 1;
  float top_p = 0.95F;
  float min_p = 0.05F;
  float temperature = 0.8F;  // 0 or less is greedy
  uint64_t seed = 0;

  void ban(std::span<const int32_t> tokens);

  // Throws an Error that names a value out of range.
  void validate(int64_t vocabulary) const;
};

// The model's own, before any bias, penalty, constraint or temperature.
struct Logprobs {
  struct Alternative {
    int32_t token;
    float logprob;
  };

  float chosen = 0;
  std::vector<Alternative> top;  // the likeliest first
};

// Throws an Error if they hold NaN or infinity.
void to_log_probabilities(std::span<float> logits);

// A number in [0, 1) that depends on nothing else, so a request draws alike in any batch and on any device.
float uniform_draw(uint64_t seed, int64_t position);

void add_logit_bias(std::span<float> logits, std::span<const LogitBias> biases);

// What op::Sample needs to draw the token at `position` from biased logits; nothing if only the host can do it.
std::optional<SampleSettings> device_settings(const SamplingOptions& options, int64_t position);

// Samples on the host. It holds only working memory, so one serves any number of requests.
class Sampler {
 public:
  // The token that follows `history`, or kInvalidLogits. Changes `logits`.
  int32_t sample(std::span<float> logits, const SamplingOptions& options, std::span<const int32_t> history);

  // Changes `logits`.
  Logprobs logprobs(std::span<float> logits, int32_t chosen, int alternatives);

 private:
  struct Candidate {
    float logit;
    int32_t token;

    // The likelier first.
    bool operator<(const Candidate& other) const {
      return logit != other.logit ? logit > other.logit : token < other.token;
    }
  };

  void penalize(std::span<float> logits, const SamplingOptions& options, std::span<const int32_t> history);
  bool keep_top(std::span<const float> logits, size_t count);
  void keep_from(std::span<const float> logits, float lowest);
  void keep_reachable(std::span<const float> logits, SampleSettings& settings);
  void keep_typical(float typical_p);

  std::vector<Candidate> candidates_;
  std::vector<float> kept_logits_;
  std::vector<int32_t> recent_;
};

}  // namespace wayra
