#include "engine/engine.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "engine/rig.h"
#include "engine/scorer.h"

namespace wayra {
namespace {

// With nothing cached: the whole text in one step, and its logits sampled on the host.
int32_t recompute_next(const Tokens& tokens, const SamplingOptions& sampling) {
  FakeDevice device(false, 512);
  const TinyModel model(device);
  Runner runner(model, device, {.context = 256});
  const Tokens pages{3, 1, 0, 2};
  StepResult result = runner.run({Phase::prefill, {{.tokens = tokens, .pages = pages, .outputs = 1}}});
  return Sampler().sample(result.logits(0), sampling, tokens);
}

INSTANTIATE_TEST_SUITE_P(, EngineTest, testing::Bool(),
                         [](const auto& test) { return test.param ? "Asynchronous" : "Synchronous"; });

TEST_P(EngineTest, DeviceSamplingEqualsRecomputingOnTheHost) {
  const SamplingOptions kinds[] = {{.temperature = 0},
                                   {.seed = 5},
                                   {.top_k = 128, .top_p = 1, .min_p = 0, .temperature = 3, .seed = 6},
                                   {.logit_bias = {{3, 2}, {4, -INFINITY}, {3, 1}}, .seed = 7}};
  for (const SamplingOptions& sampling : kinds) {
    Rig rig(GetParam(), 16);
    Tokens tokens = random_tokens(58, 2);
    for (const int32_t token : rig.finish(rig.start({tokens, 12, {}, sampling})).tokens) {
      ASSERT_EQ(token, recompute_next(tokens, sampling));
      tokens.push_back(token);
    }
    EXPECT_EQ(tokens.size(), 70);
    EXPECT_LT(rig.device.downloaded_bytes, 100) << "logits came to the host";
  }
}

TEST_P(EngineTest, NoRequestDependsOnItsNeighbours) {
  Rig rig(GetParam(), 24, {.context = 256, .pages = 6, .max_sequences = 4});
  std::mt19937 random(3);
  std::map<SequenceId, Request> requests;
  for (unsigned index = 0; index < 24; ++index) {
    Request request{random_tokens(1 + static_cast<int>(random() % 100), index),
                    1 + static_cast<int>(random() % 40),
                    random_tokens(4, index + 100),
                    {.seed = index}};
    if (index % 5 == 1) request.sampling.repeat_penalty = 1.3F;
    if (index % 3 == 1) request.sampling.logit_bias = {{static_cast<int32_t>(index), 4}};
    requests[rig.start(request)] = request;
    const SequenceId leaver = rig.start(greedy(30, 30, index));
    for (auto steps = random() % 24; steps > 0; --steps) rig.step();
    rig.engine.close(leaver);
  }
  for (const auto& [id, request] : requests) {
    const Outcome outcome = rig.finish(id);
    const Outcome expected = alone(request);
    EXPECT_EQ(outcome.tokens, expected.tokens);
    EXPECT_EQ(outcome.finish, expected.finish);
  }
}

TEST_P(EngineTest, ADecodeTokenCostsOneUploadAndNothingIsRebuilt) {
  Rig rig(GetParam());
  const int allocations = rig.device.allocations;
  const int uploads = rig.device.uploads;
  rig.device.compilations = 0;
  EXPECT_EQ(rig.finish(rig.start(greedy(10, 150))).tokens.size(), 150);
  EXPECT_EQ(rig.device.allocations, allocations);
  EXPECT_EQ(rig.device.compilations, 2);
  EXPECT_EQ(rig.device.runs, 150);
  EXPECT_EQ(rig.device.uploads - uploads, 150);
  EXPECT_EQ(rig.device.idle_waits, GetParam() ? 1 : 150);
}

TEST_P(EngineTest, TheNextTurnComputesOnlyWhatIsNew) {
  Rig rig(GetParam());
  Request request = greedy(70, 40);
  const Tokens unstopped = alone(request).tokens;
  request.end_tokens = {unstopped[10]};
  const SequenceId id = rig.start(request);
  const Outcome first = rig.finish(id);
  EXPECT_EQ(first.finish, Finish::end_token);
  EXPECT_EQ(first.tokens, Tokens(unstopped.begin(), std::ranges::find(unstopped, unstopped[10]) + 1));

  request.prompt.insert(request.prompt.end(), first.tokens.begin(), first.tokens.end());
  request.prompt.insert(request.prompt.end(), {1, 2, 3});
  EXPECT_EQ(rig.engine.submit(id, request), 70 + first.tokens.size() - 1);
  EXPECT_EQ(rig.finish(id).tokens, alone(request).tokens);

  ++request.prompt[20] %= TinyModel::kPoisonedToken;
  EXPECT_EQ(rig.engine.submit(id, request), 20);
  EXPECT_EQ(rig.finish(id).tokens, alone(request).tokens);
}

TEST_P(EngineTest, ACancelledReplyLeavesNoTraceInTheNext) {
  Rig rig(GetParam(), 16);
  const Request request = greedy(40, 20);
  for (int steps = 1; steps < 8; ++steps) {
    const SequenceId id = rig.start(request);
    for (int step = 0; step < steps; ++step) rig.step();
    rig.engine.cancel(id);
    EXPECT_FALSE(rig.engine.busy());
    rig.outcomes.clear();
    EXPECT_GE(rig.engine.submit(id, request), std::min(16 * steps, 39));
    EXPECT_EQ(rig.finish(id).tokens, alone(request).tokens);
  }
}

TEST_P(EngineTest, EndsAtTheEndOfTheContext) {
  Rig rig(GetParam(), 512, {.context = 64});
  const Outcome outcome = rig.finish(rig.start(greedy(60, -1)));
  EXPECT_EQ(outcome.finish, Finish::context_full);
  EXPECT_EQ(outcome.tokens, alone(greedy(60, 5)).tokens);
  EXPECT_EQ(rig.finish(rig.start(greedy(64, 9))).tokens.size(), 1);
}

TEST_P(EngineTest, NanFailsItsRequestAndNoOther) {
  for (const float repeat_penalty : {1.0F, 1.1F}) {
    Rig rig(GetParam(), 512, {.context = 64, .pages = 2, .max_sequences = 2});
    Request poisoned = greedy(40, 10);
    poisoned.prompt[5] = TinyModel::kPoisonedToken;
    poisoned.sampling.repeat_penalty = repeat_penalty;
    const SequenceId bad = rig.start(poisoned);
    const SequenceId beside = rig.start(greedy(9, 20));
    const SequenceId after = rig.start(greedy(3, 20));  // gets the page that holds NaN
    const Outcome outcome = rig.finish(bad);
    EXPECT_EQ(outcome.finish, Finish::failed);
    EXPECT_TRUE(outcome.tokens.empty());
    EXPECT_NE(outcome.error.find("NaN"), std::string::npos);
    EXPECT_EQ(rig.finish(beside).tokens, alone(greedy(9, 20)).tokens);
    EXPECT_EQ(rig.finish(after).tokens, alone(greedy(3, 20)).tokens);
  }
}

TEST_P(EngineTest, KeepsABoundedNumberOfExecutables) {
  Rig rig(GetParam());
  rig.device.compilations = 0;
  for (int prompt = 1; prompt <= 100; ++prompt) rig.finish(rig.start(greedy(prompt, 2)));
  EXPECT_EQ(rig.device.compilations, 101);
  rig.finish(rig.start(greedy(100, 2)));
  EXPECT_EQ(rig.device.compilations, 101);
  EXPECT_EQ(rig.finish(rig.start(greedy(1, 2))).tokens, alone(greedy(1, 2)).tokens);
  EXPECT_EQ(rig.device.compilations, 102);
}

TEST_P(EngineTest, SharingAndPreemptionChangeNoText) {
  Rig rig(GetParam(), 64, {.context = 256, .pages = 7, .max_sequences = 4, .share_prefixes = true});
  std::map<SequenceId, Request> requests;
  for (unsigned index = 0; index < 8; ++index) {
    Request request{.prompt = random_tokens(101, index % 2), .max_tokens = 110, .sampling = {.seed = index / 4}};
    if (index % 3 == 0) request.sampling.logit_bias = {{static_cast<int32_t>(index), 3}};
    requests[rig.start(request)] = request;
  }
  for (const auto& [id, request] : requests) EXPECT_EQ(rig.finish(id).tokens, alone(request).tokens);
  EXPECT_GT(rig.engine.scheduler().preemptions(), 0);
}

TEST(Engine, RefusesWhatItCannotServe) {
  Rig rig;
  const SequenceId id = rig.engine.open();
  EXPECT_THROW(rig.engine.submit(id, {}), Error);
  EXPECT_THROW(rig.engine.submit(id, {.prompt = {TinyModel::kVocabulary}}), Error);
  EXPECT_THROW(rig.engine.submit(id, {.prompt = {1}, .sampling = {.top_p = NAN}}), Error);
  EXPECT_THROW(rig.engine.submit(id, {.prompt = {1}, .top_logprobs = kMaxTopLogprobs + 1}), Error);
  EXPECT_FALSE(rig.engine.busy());
  EXPECT_THROW(Rig(false, 512, {.context = TinyModel::kPositions + 1}), Error);
}

TEST(Engine, CountsTheBytesThatEachStepReads) {
  constexpr size_t kRowBytes = TinyModel::kWidth * sizeof(float);
  constexpr size_t kWeights = (6 * TinyModel::kWidth + TinyModel::kVocabulary) * kRowBytes;
  constexpr size_t kCachedToken = sizeof(uint16_t) * 2 * 2 * TinyModel::kWidth;
  Rig rig;
  Profile profile;
  rig.engine.runner().set_profile(&profile);
  EXPECT_EQ(rig.finish(rig.start(greedy(10, 3))).tokens, alone(greedy(10, 3)).tokens);
  EXPECT_EQ(rig.engine.runner().bytes_read(), 3 * kWeights + (10 + 11 + 12) * kCachedToken);
  size_t profiled = 0;
  for (const auto& [label, entry] : profile) profiled += entry.bytes;
  EXPECT_GT(profiled, rig.engine.runner().bytes_read());  // it counts activations too
}

TEST(Scorer, PiecesGiveTheScoresOfOneStep) {
  const ChunkedText text{101, random_tokens(202, 4)};
  const auto surprises = [&](bool asynchronous, int chunk) {
    FakeDevice device(asynchronous, chunk);
    const TinyModel model(device);
    Scorer scorer(model, device, text, {.threads = 1});
    std::vector<double> values;
    for (size_t index = 0; index < text.chunks(); ++index) {
      for (const TokenScore& score : scorer.score(index)) values.push_back(score.surprise);
    }
    return values;
  };
  EXPECT_EQ(surprises(false, 512).size(), 100);
  EXPECT_EQ(surprises(true, 7), surprises(false, 512));
}

}  // namespace
}  // namespace wayra
