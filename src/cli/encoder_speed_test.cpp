#include "cli/encoder_speed_test.h"

#include <algorithm>
#include <chrono>
#include <random>

namespace wayra::cli {

EncoderSpeedTest::EncoderSpeedTest(const Model& model, Device& device, const CacheTypes& types,
                                   const Workload& workload)
    : embedder_(model, device, {.context = workload.prompt, .cache_type = types.keys}),
      inputs_(workload.streams, {std::vector<int32_t>(workload.prompt)}) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): every run reads the same tokens
  std::uniform_int_distribution<int32_t> token(0, static_cast<int32_t>(model.info().vocabulary) - 1);
  for (EncoderInput& input : inputs_) std::ranges::generate(input.tokens, [&] { return token(random); });
}

void EncoderSpeedTest::prepare(bool warm_up) {
  // The CPU repacks its weights at their second use.
  for (int run = 0; warm_up && run < 2; ++run) measure();
}

SpeedTest::Sample EncoderSpeedTest::measure() {
  const size_t bytes_before = embedder_.runner().bytes_read();
  const auto start = std::chrono::steady_clock::now();
  if (embedder_.pooling() == Pooling::rank) {
    embedder_.score(inputs_);
  } else {
    embedder_.embed(inputs_);
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {elapsed.count(), embedder_.runner().bytes_read() - bytes_before};
}

Profile EncoderSpeedTest::profile() {
  Profile profile;
  embedder_.runner().set_profile(&profile);
  measure();
  embedder_.runner().set_profile(nullptr);
  return profile;
}

}  // namespace wayra::cli
