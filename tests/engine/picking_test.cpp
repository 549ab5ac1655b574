// Logprobs, constraints and speculation, through the engine.

#include <algorithm>
#include <cmath>

#include "engine/rig.h"

namespace wayra {
namespace {

// Token n of the reply must be n modulo `period`.
class Residues : public Constraint {
 public:
  explicit Residues(int period, int length = -1) : period_(period), length_(length) {}

  bool accept(int32_t token) override {
    require(count_ != fail_at, "the grammar is too costly");
    if (token % period_ != count_ % period_) return false;
    ++count_;
    return true;
  }

  void fill_mask(std::span<uint32_t> mask) override {
    require(count_ != fail_mask_at, "the mask is too costly");
    for (size_t token = count_ % period_; token < mask.size() * 32; token += period_)
      mask[token / 32] |= 1U << token % 32;
  }

  bool finished() const override { return count_ == length_; }

  int fail_at = -1, fail_mask_at = -1;

 private:
  int period_, length_, count_ = 0;
};

Request constrained(Request request, std::shared_ptr<Constraint> constraint) {
  request.constraint = std::move(constraint);
  return request;
}

std::vector<float> logits_after(const Tokens& tokens) {
  FakeDevice device(false, 512);
  const TinyModel model(device);
  Runner runner(model, device, {.context = 64});
  const Tokens pages{0};
  StepResult result = runner.run({Phase::prefill, {{.tokens = tokens, .pages = pages, .outputs = 1}}});
  return {result.logits(0).begin(), result.logits(0).end()};
}

TEST_P(EngineTest, LogprobsAreTheModelsOwn) {
  for (const float repeat_penalty : {1.0F, 1.5F}) {
    Request request{.prompt = random_tokens(9, 1), .max_tokens = 6};
    request.sampling = {.logit_bias = {{3, 5}}, .repeat_penalty = repeat_penalty, .seed = 1};
    const Tokens plain = alone(request).tokens;
    request.top_logprobs = 3;
    Rig rig(GetParam());
    const Outcome outcome = rig.finish(rig.start(request));
    ASSERT_EQ(outcome.tokens, plain);
    for (size_t index = 0; index < plain.size(); ++index) {
      std::vector<float> logits = logits_after(request.prompt);
      double total = 0;
      for (const float logit : logits) total += std::exp(logit);
      const Logprobs& logprobs = outcome.logprobs.at(index);
      EXPECT_NEAR(logprobs.chosen, logits[plain[index]] - std::log(total), 1e-4);
      ASSERT_EQ(logprobs.top.size(), 3);
      for (const auto& [token, logprob] : logprobs.top) {
        EXPECT_EQ(token, std::ranges::max_element(logits) - logits.begin());
        EXPECT_NEAR(logprob, std::exchange(logits[token], -INFINITY) - std::log(total), 1e-4);
      }
      request.prompt.push_back(plain[index]);
    }
  }
}

TEST_P(EngineTest, OnlyTheRowsThatAreWantedComeToTheHost) {
  Rig rig(GetParam(), 512, {.context = 64, .pages = 4, .max_sequences = 4});
  for (unsigned index = 0; index < 4; ++index) {
    Request request = greedy(5, 1, index);
    if (index % 3 == 0) request.top_logprobs = 0;
    rig.start(request);
  }
  rig.step();
  EXPECT_EQ(rig.device.downloaded_bytes, 4 * sizeof(int32_t) + sizeof(float) * 2 * TinyModel::kVocabulary);
}

TEST_P(EngineTest, AGreedyReplyTakesTheLikeliestTokenThatIsAllowed) {
  Rig rig(GetParam(), 512, {.context = 64, .pages = 2, .max_sequences = 2});
  const SequenceId beside = rig.start(greedy(7, 30, 2));
  Request request = constrained(greedy(9, 30), std::make_shared<Residues>(3, 20));
  const Outcome outcome = rig.finish(rig.start(request));
  EXPECT_EQ(outcome.finish, Finish::complete);
  ASSERT_EQ(outcome.tokens.size(), 20);
  for (int index = 0; index < 20; ++index) {
    const std::vector<float> logits = logits_after(request.prompt);
    int32_t best = index % 3;
    for (int32_t token = best; token < TinyModel::kVocabulary; token += 3)
      best = logits[token] > logits[best] ? token : best;
    ASSERT_EQ(outcome.tokens[index], best);
    request.prompt.push_back(best);
  }
  EXPECT_EQ(rig.finish(beside).tokens, alone(greedy(7, 30, 2)).tokens);
}

TEST_P(EngineTest, AConstraintNeedsNoLogitsAndUploadsOnlyMasksThatChange) {
  for (const int period : {1, 3}) {
    Rig rig(GetParam());
    const int uploads = rig.device.uploads;
    rig.finish(rig.start(constrained(greedy(9, 30), std::make_shared<Residues>(period))));
    EXPECT_EQ(rig.device.downloaded_bytes, 30 * sizeof(int32_t));
    EXPECT_EQ(rig.device.uploads - uploads, 30 + (period == 1 ? 1 : 30));
  }
}

TEST_P(EngineTest, AConstrainedReplyIsDrawnAlikeAloneInABatchAndWithDrafts) {
  const auto request = [](unsigned index) {
    Request made{.prompt = random_tokens(9, index), .max_tokens = 20 + 5 * static_cast<int>(index)};
    made.sampling = {.top_k = 5, .temperature = 2, .seed = index};
    if (index == 1) made.sampling.logit_bias = {{4, 2}};
    return constrained(made, index == 2 ? nullptr : std::make_shared<Residues>(1 + index));
  };
  for (const auto draft_error : {std::optional<float>(), std::optional(0.0F)}) {
    const EngineOptions options{.context = 64, .pages = 4, .max_sequences = 4, .speculation = {.adaptive = false}};
    Rig rig(GetParam(), 512, options, draft_error);
    std::vector<SequenceId> ids(4);
    for (unsigned index = 0; index < ids.size(); ++index) ids[index] = rig.start(request(index));
    for (unsigned index = 0; index < ids.size(); ++index) {
      const Outcome outcome = rig.finish(ids[index]);
      EXPECT_EQ(outcome.finish, Finish::length);
      EXPECT_EQ(outcome.tokens, alone(request(index)).tokens) << index;
    }
  }
}

TEST_P(EngineTest, AMaskThatThrowsOrLogitsThatAreNaNAreNamed) {
  Rig rig(GetParam(), 512, {.context = 64, .pages = 2, .max_sequences = 2});
  const auto costly = std::make_shared<Residues>(2);
  costly->fail_mask_at = 4;
  Request poisoned = constrained(greedy(9, 30), std::make_shared<Residues>(2));
  poisoned.prompt.back() = TinyModel::kPoisonedToken;
  const SequenceId ids[] = {rig.start(constrained(greedy(9, 30), costly)), rig.start(poisoned)};
  EXPECT_EQ(rig.finish(ids[0]).error, "the mask is too costly");
  EXPECT_NE(rig.finish(ids[1]).error.find("NaN"), std::string::npos);
}

TEST_P(EngineTest, AConstraintThatThrowsOrLeavesNoTokenFailsItsRequestAlone) {
  Rig rig(GetParam(), 512, {.context = 64, .pages = 3, .max_sequences = 3});
  const auto costly = std::make_shared<Residues>(2);
  costly->fail_at = 4;
  Request banned = constrained(greedy(9, 30), std::make_shared<Residues>(TinyModel::kVocabulary));
  banned.sampling.logit_bias = {{1, -INFINITY}};
  const SequenceId ids[] = {rig.start(constrained(greedy(9, 30), costly)), rig.start(banned), rig.start(greedy(9, 30))};
  EXPECT_EQ(rig.finish(ids[0]).error, "the grammar is too costly");
  EXPECT_NE(rig.finish(ids[1]).error.find("allows no token at position 10"), std::string::npos);
  EXPECT_EQ(rig.finish(ids[2]).tokens, alone(greedy(9, 30)).tokens);
}

TEST(TokenPicker, ReadsFullWordsOfAMaskAndNoBitPastTheVocabulary) {
  struct From32 : Constraint {
    bool accept(int32_t token) override { return token >= 32; }
    void fill_mask(std::span<uint32_t> mask) override { std::ranges::fill(mask.subspan(1), ~0U); }
    bool finished() const override { return false; }
  };
  const Request request{.sampling = {.temperature = 0}, .constraint = std::make_shared<From32>()};
  for (const int32_t best : {32, 63, 69}) {
    std::vector<float> logits(70);
    logits[31] = 2;
    logits[best] = 1;
    EXPECT_EQ(TokenPicker(70).pick(request, Tokens{0}, {.logits = [&] { return std::span(logits); }}).token, best);
  }
}

TEST(TokenPicker, ARefusedTokensShareGoesToTheOthersInProportion) {
  TokenPicker picker(4);
  std::vector<float> logits{std::log(0.3F), std::log(0.4F), std::log(0.1F), std::log(0.2F)};
  Request request{.sampling = {.top_k = 0, .top_p = 1, .min_p = 0, .temperature = 1}};
  constexpr int kDraws = 4000;
  int zeros = 0;
  for (int draw = 0; draw < kDraws; ++draw) {
    request.sampling.seed = draw;
    request.constraint = std::make_shared<Residues>(2);
    zeros += picker.pick(request, Tokens{0}, {.logits = [&] { return std::span(logits); }}).token == 0 ? 1 : 0;
  }
  EXPECT_NEAR(static_cast<double>(zeros) / kDraws, 0.75, 0.025);
}

// Every kind of request, with its own constraint each time. A bias makes text repeat, so that lookups find something.
Request varied(unsigned index) {
  Request request{.prompt = random_tokens(70, index % 2), .max_tokens = 70, .sampling = {.seed = index}};
  if (index >= 4) request.sampling.logit_bias = {{1, 8}, {2, 8}, {3, 8}};
  if (index % 2 == 0) request.sampling.temperature = 0;
  if (index % 3 == 1) request.sampling.repeat_penalty = 1.1F;
  if (index % 4 == 2) request.constraint = std::make_shared<Residues>(2);
  if (index % 4 == 3) request.top_logprobs = 1;
  if (index == 5) request.max_tokens = -1;
  return request;
}

TEST_P(EngineTest, SpeculationChangesNoText) {
  std::vector<Outcome> expected;
  for (unsigned index = 0; index < 8; ++index) {
    Rig plain(false, 512, {.context = 160});
    expected.push_back(plain.finish(plain.start(varied(index))));
  }
  for (const auto& [lookup, draft_error, adaptive] :
       {std::tuple{true, std::optional<float>(), false}, {false, 0.05F, false}, {true, 0.05F, true}}) {
    const EngineOptions options{.context = 160,
                                .pages = 5,
                                .max_sequences = 3,
                                .share_prefixes = true,
                                .speculation = {.lookup = lookup, .adaptive = adaptive}};
    Rig rig(GetParam(), 32, options, draft_error);
    std::vector<SequenceId> ids(expected.size());
    for (unsigned index = 0; index < expected.size(); ++index) ids[index] = rig.start(varied(index));
    int drafted = 0;
    int foreseen = 0;
    for (size_t index = 0; index < ids.size(); ++index) {
      const Outcome outcome = rig.finish(ids[index]);
      EXPECT_EQ(outcome.tokens, expected[index].tokens) << index;
      EXPECT_EQ(outcome.finish, expected[index].finish);
      EXPECT_TRUE(
          std::ranges::equal(outcome.logprobs, expected[index].logprobs, {}, &Logprobs::chosen, &Logprobs::chosen));
      drafted += outcome.drafted;
      foreseen += outcome.foreseen;
    }
    EXPECT_GT(foreseen, adaptive ? -1 : 30);
    EXPECT_GT(drafted - foreseen, adaptive ? -1 : 30);
  }
}

TEST_P(EngineTest, APerfectDraftModelGivesEightTokensAStepEvenAfterASharedPrefix) {
  const EngineOptions options{.context = 256, .pages = 8, .share_prefixes = true, .speculation = {.adaptive = false}};
  Rig rig(GetParam(), 512, options, 0.0F);
  for (int64_t turn = 1; turn <= 2; ++turn) {
    const SequenceId id = rig.start(greedy(150, 81));
    const Outcome outcome = rig.finish(id);
    EXPECT_EQ(outcome.tokens, alone(greedy(150, 81)).tokens);
    EXPECT_EQ(outcome.foreseen, 70);
    EXPECT_EQ(rig.engine.counts().steps, turn * 11);
    EXPECT_EQ(rig.engine.scheduler().sequence(id).progress.cached_tokens, turn == 1 ? 0 : 128);
  }
}

TEST_P(EngineTest, AnEndTokenWithinADraftEndsTheReply) {
  Request request = greedy(20, 40);
  request.end_tokens = {alone(request).tokens[4]};
  Rig rig(GetParam(), 512, {.context = 256, .speculation = {.adaptive = false}}, 0.0F);
  const Outcome outcome = rig.finish(rig.start(request));
  EXPECT_EQ(outcome.finish, Finish::end_token);
  EXPECT_EQ(outcome.tokens, alone(request).tokens);
}

TEST(DraftPolicy, LooksUpTheLatestOfTheLongestMatches) {
  EXPECT_EQ(look_up(Tokens{1, 2, 3, 9, 2, 3, 8, 1, 2, 3}).next, 3);
  EXPECT_EQ(look_up(Tokens{2, 3, 9, 2, 3, 8, 1, 2, 3}).next, 5);
  EXPECT_EQ(look_up(Tokens{1, 3, 9, 2, 3}).matched, 0);
  EXPECT_EQ(look_up(Tokens(100, 5)).next, 99);
}

TEST(DraftPolicy, TimesPlainStepsPastOutliersAndAgainWhenTheBatchChanges) {
  PlainTime time;
  for (const double seconds : {50.0, 0.1, 2.0}) time.record(1, seconds);
  EXPECT_TRUE(time.is_known(1));
  EXPECT_EQ(time.seconds(), 2);
  time.record(2, 3);
  EXPECT_FALSE(time.is_known(1) || time.is_known(2));
}

TEST(DraftPolicy, StopsWhenDraftsMissOrCostTooMuchAndTriesAgainLater) {
  DraftCost cost;
  Acceptance acceptance(0.7);
  for (int step = 0; step < 20; ++step) acceptance.record(4, 0);
  EXPECT_EQ(cost.best_length(acceptance.rate(), 0, 7), 0);
  for (int step = 0; step < 200; ++step) acceptance.skip();
  EXPECT_GT(cost.best_length(acceptance.rate(), 0, 7), 0);

  EXPECT_EQ(cost.best_length(0.5, 0, 7), 2);
  EXPECT_EQ(cost.best_length(0.5, 5, 7), 5);
  EXPECT_EQ(cost.best_length(0.95, 0, 7), 7);
  for (int step = 0; step < 20; ++step) cost.record(3, 4, 1);
  EXPECT_EQ(cost.best_length(0.95, 0, 7), 0);
  for (int step = 0; step < 200; ++step) cost.skip();
  EXPECT_GT(cost.best_length(0.95, 0, 7), 0);
}

}  // namespace
}  // namespace wayra
