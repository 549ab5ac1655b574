#include "engine/scheduler.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "base/error.h"

namespace wayra {
namespace {

Request request(int prompt, int max_tokens, int32_t token = 1) {
  return {.prompt = std::vector<int32_t>(prompt, token), .max_tokens = max_tokens};
}

// Plays the engine, with a model that always says 7.
struct Driver {
  explicit Driver(const SchedulerOptions& limits) : scheduler(limits) {}

  SequenceId start(const Request& wanted) {
    const SequenceId id = scheduler.open();
    scheduler.submit(id, wanted);
    return id;
  }

  // "prefill 0+16 0+4*": each sequence's position and tokens, with a star if it needs logits.
  std::string step() {
    Scheduler::Step next;
    if (!scheduler.schedule(next)) return "";
    std::string text = next.input.phase == Phase::prefill ? "prefill" : "decode";
    for (const SequenceInput& input : next.input.sequences) {
      text += fmt::format(" {}+{}{}", input.position, input.length(), input.outputs > 0 ? "*" : "");
      EXPECT_GE(std::ssize(input.pages), pages_for(input.end()));
    }
    for (size_t index = 0; index < next.tickets.size(); ++index) {
      if (next.input.sequences[index].outputs == 0) continue;
      Event event{.sequence = next.tickets[index].sequence, .token = 7};
      scheduler.accept(event);
      generated[event.sequence] += event.token ? 1 : 0;
      if (event.finish) finished.push_back(event.sequence);
    }
    return text;
  }

  void finish() {
    while (scheduler.busy()) ASSERT_NE(step(), "");
  }

  Scheduler scheduler;
  std::map<SequenceId, int> generated;
  std::vector<SequenceId> finished;
};

TEST(Scheduler, PacksPromptsIntoChunksAndTakesTurnsWithDecoding) {
  Driver driver({.context = 128, .pages = 8, .max_sequences = 4, .max_tokens = 16});
  driver.start(request(20, 3));
  driver.start(request(5, 2));
  driver.start(request(30, 1));
  EXPECT_EQ(driver.step(), "prefill 0+5* 0+11");  // the short one goes ahead
  EXPECT_EQ(driver.step(), "decode 5+1*");
  EXPECT_EQ(driver.step(), "prefill 11+9* 0+7");
  EXPECT_EQ(driver.step(), "decode 20+1*");
  EXPECT_EQ(driver.step(), "prefill 7+4");  // a reply is waiting for it
  EXPECT_EQ(driver.step(), "decode 21+1*");
  EXPECT_EQ(driver.step(), "prefill 11+16");
  EXPECT_EQ(driver.step(), "prefill 27+3*");
  EXPECT_FALSE(driver.scheduler.busy());
}

TEST(Scheduler, FinishesInOrderWhenPagesRunOut) {
  Driver driver({.context = 512, .pages = 8, .max_sequences = 4, .max_tokens = 512});
  std::vector<SequenceId> ids(4);
  for (SequenceId& id : ids) id = driver.start(request(101, 200));
  driver.finish();
  EXPECT_EQ(driver.finished, ids);
  for (const SequenceId id : ids) EXPECT_EQ(driver.generated[id], 200);
  EXPECT_GT(driver.scheduler.preemptions(), 0);
}

TEST(Scheduler, ARequestForNoTokensFillsTheCache) {
  Driver driver({.context = 64, .pages = 1, .max_sequences = 1, .max_tokens = 16});
  const SequenceId id = driver.start(request(10, 0));
  driver.finish();
  EXPECT_EQ(driver.generated[id], 0);
  EXPECT_EQ(driver.scheduler.submit(id, request(12, 1)), 9);
}

TEST(Scheduler, GoesOnFromAGeneratedTokenWithADecodeStep) {
  Driver driver({.context = 64, .pages = 1, .max_sequences = 1, .max_tokens = 16});
  const SequenceId id = driver.start(request(10, 1, 7));
  driver.finish();
  driver.scheduler.submit(id, request(11, 1, 7));
  EXPECT_EQ(driver.step(), "decode 10+1*");
  driver.scheduler.submit(id, request(10, 1, 7));
  EXPECT_EQ(driver.step(), "prefill 9+1*");
}

TEST(Scheduler, TakesPagesFromTheSequenceLongestIdle) {
  Driver driver({.context = 64, .pages = 2, .max_sequences = 1, .max_tokens = 64});
  const SequenceId oldest = driver.start(request(10, 1));
  const SequenceId newer = driver.start(request(10, 1));
  driver.start(request(10, 1));
  driver.finish();
  EXPECT_EQ(driver.scheduler.submit(newer, request(20, 1)), 10);
  EXPECT_EQ(driver.scheduler.submit(oldest, request(20, 1)), 0);
}

TEST(Scheduler, RequestsWithNoLimitRunTogether) {
  Driver driver({.context = 512, .pages = 8, .max_sequences = 4, .max_tokens = 64});
  for (int index = 0; index < 3; ++index) driver.start(request(10, -1));
  EXPECT_EQ(driver.step(), "prefill 0+10* 0+10* 0+10*");
  EXPECT_EQ(driver.step(), "decode 10+1* 10+1* 10+1*");
}

TEST(Scheduler, EqualPromptsAreComputedOnce) {
  Driver driver({.context = 512, .pages = 16, .max_sequences = 4, .max_tokens = 512, .share_prefixes = true});
  for (int index = 0; index < 3; ++index) driver.start(request(200, 1));
  EXPECT_EQ(driver.step(), "prefill 0+200*");
  EXPECT_EQ(driver.step(), "prefill 192+8* 192+8*");
  Request fresh = request(200, 1);
  fresh.reuse_cache = false;
  driver.start(fresh);
  driver.start(request(128, 1));
  EXPECT_EQ(driver.step(), "prefill 0+200* 64+64*");
}

TEST(Scheduler, ASecondTurnReusesTheReplyUnlessDeterministic) {
  for (const bool deterministic : {false, true}) {
    Driver driver({.context = 512,
                   .pages = 8,
                   .max_sequences = 1,
                   .max_tokens = 512,
                   .share_prefixes = true,
                   .deterministic = deterministic});
    const SequenceId first = driver.start(request(70, 130, 7));
    driver.finish();
    driver.scheduler.close(first);
    driver.start(request(210, 1, 7));
    EXPECT_EQ(driver.step(), deterministic ? "prefill 64+146*" : "prefill 192+18*");
  }
}

// A model whose cache entries digest every token so far and, if they are to matter, the phases that computed them.
struct DigestModel {
  uint64_t digest(uint64_t before, int32_t token, Phase phase) const {
    return (before + static_cast<uint64_t>(token) * 2 + (phases_matter && phase == Phase::decode ? 1 : 0) + 1) *
           0x9e3779b97f4a7c15;
  }

  static int32_t predict(uint64_t digest) { return static_cast<int32_t>(digest >> 63); }

  // Checks everything that the sequence's last token attends to.
  int32_t run(const SequenceInput& input, Phase phase, const Scheduler::Sequence& sequence) {
    uint64_t expected = 0;
    for (int position = 0; position < input.end(); ++position) {
      const Phase own_phase = position < sequence.prompt_end ? Phase::prefill : Phase::decode;
      expected = digest(expected, sequence.tokens[position], own_phase);
      uint64_t& slot = slots.at(input.pages[position / kPageTokens] * kPageTokens + position % kPageTokens);
      if (position >= input.position) slot = expected;
      require(slot == expected, "position {} holds another's entry", position);
      require(position < input.position || phase == own_phase, "position {} is computed in the wrong phase", position);
    }
    return predict(expected);
  }

  bool phases_matter;
  std::vector<uint64_t> slots;
};

TEST(Scheduler, UnderPressureEverySequenceReadsItsOwnEntries) {
  for (const bool deterministic : {false, true}) {
    constexpr int kPages = 7;
    Scheduler scheduler({.context = 400,
                         .pages = kPages,
                         .max_sequences = 4,
                         .max_tokens = 100,
                         .share_prefixes = true,
                         .deterministic = deterministic});
    DigestModel model{deterministic, std::vector<uint64_t>(size_t{kPages} * kPageTokens)};
    std::mt19937 random(2);
    const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
    std::vector<SequenceId> ids(6);
    for (SequenceId& id : ids) id = scheduler.open();
    int cached_tokens = 0;
    for (int round = 0; round < 600; ++round) {
      // Part of another's text, so that prompts branch off each other's prompts and replies.
      Request next{.prompt = scheduler.sequence(ids[below(6)]).tokens, .max_tokens = below(200) - 1};
      next.prompt.resize(1 + below(300), below(2));
      SequenceId& id = ids[below(6)];
      cached_tokens += scheduler.sequence(id).progress.cached_tokens;
      if (below(2) == 0) scheduler.close(std::exchange(id, scheduler.open()));
      scheduler.cancel(id);
      scheduler.submit(id, next);
      Scheduler::Step step;
      for (int steps = below(40); steps > 0 && scheduler.busy(); --steps) {
        ASSERT_TRUE(scheduler.schedule(step));
        std::vector<Event> events;
        for (size_t index = 0; index < step.tickets.size(); ++index) {
          const SequenceInput& input = step.input.sequences[index];
          const Scheduler::Sequence& sequence = *scheduler.holder(step.tickets[index]);
          ASSERT_GE(input.position, sequence.table.shared * kPageTokens);
          const int32_t token = model.run(input, step.input.phase, sequence);
          if (input.outputs > 0) events.push_back({sequence.id, token});
        }
        for (Event& event : events) scheduler.accept(event);
      }
    }
    EXPECT_GT(scheduler.preemptions(), 30);
    EXPECT_GT(cached_tokens, 5000);
    for (const SequenceId id : ids) scheduler.close(id);
    EXPECT_EQ(scheduler.cache().available(), kPages);
  }
}

TEST(Scheduler, RandomTrafficEndsWithEveryPageReturned) {
  Driver driver({.context = 200, .pages = 5, .max_sequences = 3, .max_tokens = 50});
  std::mt19937 random(1);
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  std::vector<SequenceId> ids(8);
  for (SequenceId& id : ids) id = driver.scheduler.open();
  for (int round = 0; round < 2000; ++round) {
    SequenceId& id = ids[below(8)];
    if (below(4) == 0) {
      driver.scheduler.close(std::exchange(id, driver.scheduler.open()));
    } else {
      driver.scheduler.cancel(id);
      driver.scheduler.submit(id, request(1 + below(200), below(20) - 1, 7));
    }
    for (int steps = below(10); steps > 0 && driver.scheduler.busy(); --steps) ASSERT_NE(driver.step(), "");
  }
  driver.finish();
  EXPECT_GT(driver.finished.size(), 200);
  for (const SequenceId id : ids) driver.scheduler.close(id);
  EXPECT_EQ(driver.scheduler.cache().available(), 5);
}

}  // namespace
}  // namespace wayra
