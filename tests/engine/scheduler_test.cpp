#include "engine/scheduler.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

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
    std::set<int32_t> pages;
    for (const SequenceInput& input : next.input.sequences) {
      text += fmt::format(" {}+{}{}", input.position, input.length(), input.outputs > 0 ? "*" : "");
      EXPECT_GE(std::ssize(input.pages), pages_for(input.end()));
      for (const int32_t page : input.pages) EXPECT_TRUE(pages.insert(page).second);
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

TEST(Scheduler, QueuesInOrderWhenPagesRunOut) {
  Driver driver({.context = 512, .pages = 8, .max_sequences = 4, .max_tokens = 512});
  std::vector<SequenceId> ids;
  for (int index = 0; index < 4; ++index) ids.push_back(driver.start(request(101, 200)));
  driver.finish();
  EXPECT_EQ(driver.finished, ids);
  for (const SequenceId id : ids) EXPECT_EQ(driver.generated[id], 200);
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
