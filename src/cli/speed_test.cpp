#include "cli/speed_test.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"

namespace wayra::cli {
namespace {

constexpr int kWarmUpSteps = 8;
constexpr double kGpuWarmUpSeconds = 0.4;  // an idle GPU takes a quarter of a second of work to reach its full clock

// Decoding needs a token to go on from.
int cached_tokens(const Workload& workload) { return std::max(workload.depth, workload.prompt == 0 ? 1 : 0); }

Request greedy(std::vector<int32_t> prompt, int max_tokens) {
  return {.prompt = std::move(prompt), .max_tokens = max_tokens, .sampling = {.temperature = 0}, .snapshots = false};
}

}  // namespace

EngineOptions Workload::engine_options(const CacheTypes& types) const {
  const int64_t context = int64_t{cached_tokens(*this)} + prompt + generate;
  require((context + kPageTokens) * streams <= kMaxCacheTokens,
          "{} streams of {} tokens are past the limit of {} tokens in the cache", streams, context, kMaxCacheTokens);
  return {.context = static_cast<int>(context),
          .pages = pages_for(static_cast<int>(context)) * streams,
          .max_sequences = streams,
          .kept_sequences = streams,
          .cache_types = types};
}

SpeedTest::SpeedTest(const Model& model, Device& device, const CacheTypes& types, const Workload& workload)
    : workload_(workload),
      vocabulary_(static_cast<int32_t>(model.info().vocabulary)),
      engine_(model, device, workload.engine_options(types)),
      streams_(static_cast<size_t>(workload.streams)),
      warm_up_seconds_(device.info().asynchronous && !device.info().software ? kGpuWarmUpSeconds : 0) {}

void SpeedTest::prepare(bool warm_up) {
  for (Stream& stream : streams_) {
    stream.sequence = engine_.open();
    if (warm_up && &stream == streams_.data()) {
      // The CPU repacks its weights at their second use, which must not be a timed one.
      engine_.submit(stream.sequence, greedy({vocabulary_ - 1}, 1));
      finish_requests();
    }
    append_random(stream.past, cached_tokens(workload_));
    if (!stream.past.empty()) engine_.submit(stream.sequence, greedy(stream.past, 1));
  }
  for (const Event& last : finish_requests()) {
    std::ranges::find(streams_, last.sequence, &Stream::sequence)->next = last.token.value_or(0);
  }
  for (double seconds = 0; warm_up && seconds <= warm_up_seconds_;) {
    seconds += run(std::min(workload_.generate, kWarmUpSteps)).seconds;
  }
}

Profile SpeedTest::profile() {
  Profile profile;
  engine_.runner().set_profile(&profile);
  measure();
  engine_.runner().set_profile(nullptr);
  return profile;
}

void SpeedTest::append_random(std::vector<int32_t>& tokens, int count) {
  std::uniform_int_distribution<int32_t> token(0, vocabulary_ - 1);
  for (int index = 0; index < count; ++index) tokens.push_back(token(random_));
}

SpeedTest::Sample SpeedTest::run(int generate) {
  std::vector<Request> requests;
  for (const Stream& stream : streams_) {
    std::vector<int32_t> prompt = stream.past;
    if (workload_.prompt == 0) {
      prompt.push_back(stream.next);
    } else {
      prompt.push_back(runs_ % vocabulary_);  // unlike the last run's, so that nothing of that one is reused
      append_random(prompt, workload_.prompt - 1);
    }
    // A prompt's last step gives one token before any decode step.
    requests.push_back(greedy(std::move(prompt), generate + (workload_.prompt > 0 ? 1 : 0)));
  }
  ++runs_;

  const size_t bytes_before = engine_.runner().bytes_read();
  const auto start = std::chrono::steady_clock::now();
  for (size_t index = 0; index < streams_.size(); ++index) {
    const int reused = engine_.submit(streams_[index].sequence, std::move(requests[index]));
    require(reused == cached_tokens(workload_), "the benchmark found {} tokens in the cache, not {}", reused,
            cached_tokens(workload_));
  }
  finish_requests();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {elapsed.count(), engine_.runner().bytes_read() - bytes_before};
}

// Returns each request's last event.
std::vector<Event> SpeedTest::finish_requests() {
  std::vector<Event> last;
  while (engine_.busy()) {
    for (const Event& event : engine_.step()) {
      require(event.finish != Finish::failed, "{}", event.error);
      if (event.finish) last.push_back(event);
    }
  }
  return last;
}

}  // namespace wayra::cli
