// Models with windowed and recurrent layers, which can go on only from snapshots.

#include "engine/memory_plan.h"
#include "engine/rig.h"
#include "file_helpers.h"

namespace wayra {
namespace {

constexpr Kinds kWindowed{.window = 40};
constexpr Kinds kRecurrent{.recurrent = true};
constexpr Kinds kBoth{.window = 40, .recurrent = true};

// With nothing kept: one prompt step for each token, over full pages.
int32_t recompute_next(const Kinds& kinds, const Tokens& tokens) {
  FakeDevice device(false, 512);
  const TinyModel model(device, 0, kinds);
  Runner runner(model, device, {.context = 256});
  const Tokens pages{3, 1, 0, 2};
  StepResult result = runner.run({Phase::prefill, {{.tokens = tokens, .pages = pages, .outputs = 1}}});
  return Sampler().sample(result.logits(0), {.temperature = 0}, tokens);
}

Outcome alone(const Kinds& kinds, Request request) {
  Rig rig(false, 512, {.context = 400}, {}, kinds);
  request.snapshots = false;
  return rig.finish(rig.start(request));
}

// Enough pages that the windowed layers get a pool of their own.
EngineOptions roomy(EngineOptions options) {
  options.context = 400;
  options.pages = 64;
  return options;
}

Request followed_by(Request request, const Tokens& reply, const Tokens& message) {
  request.prompt.insert(request.prompt.end(), reply.begin(), reply.end());
  request.prompt.insert(request.prompt.end(), message.begin(), message.end());
  return request;
}

TEST_P(EngineTest, WindowsAndStatesEqualRecomputing) {
  Rig rig(GetParam(), 24, roomy({}), {}, kBoth);
  ASSERT_GT(rig.engine.runner().options().window_pages, 0);
  Tokens tokens = random_tokens(186, 2);
  for (const int32_t token : rig.finish(rig.start({tokens, 10, {}, {.temperature = 0}})).tokens) {
    ASSERT_EQ(token, recompute_next(kBoth, tokens));
    tokens.push_back(token);
  }
  EXPECT_EQ(tokens.size(), 196);
}

TEST_P(EngineTest, AChatComputesOnlyItsNewTokens) {
  for (const Kinds& kinds : {kWindowed, kRecurrent}) {
    Rig rig(GetParam(), 64, roomy({}), {}, kinds);
    Request first = greedy(150, 40);
    first.end_tokens = {alone(kinds, first).tokens[9]};
    const SequenceId id = rig.start(first);
    const Tokens reply = rig.finish(id).tokens;

    const Request second = followed_by(first, reply, {1, 2, 3});
    EXPECT_GE(rig.engine.submit(id, second), 150 + reply.size() - 1);
    EXPECT_EQ(rig.finish(id).tokens, alone(kinds, second).tokens);

    // The template drops the reasoning, and the tokens that opened it.
    Request rewritten = second;
    rewritten.prompt.resize(second.prompt.size() - 2);
    rewritten = followed_by(rewritten, random_tokens(30, 5), {});
    EXPECT_GE(rig.engine.submit(id, rewritten), second.prompt.size() - 16);
    EXPECT_EQ(rig.finish(id).tokens, alone(kinds, rewritten).tokens);
  }
}

TEST_P(EngineTest, LaterRequestsGoOnFromSharedSnapshots) {
  for (const Kinds& kinds : {kWindowed, kRecurrent}) {
    Rig rig(GetParam(), 64, roomy({.max_sequences = 3, .share_prefixes = true}), {}, kinds);
    const auto serve = [&](const Request& request, int cached) {
      const SequenceId id = rig.start(request);
      const Tokens reply = rig.finish(id).tokens;
      EXPECT_EQ(rig.engine.scheduler().sequence(id).progress.cached_tokens, cached);
      EXPECT_EQ(reply, alone(kinds, request).tokens);
      rig.engine.close(id);
      return reply;
    };
    Request first = greedy(150, 120);
    const Tokens reply = serve(first, 0);
    first.max_tokens = 3;
    serve(followed_by(first, reply, {1, 2, 3}), 256);
    serve(followed_by(first, random_tokens(30, 5), {}), 128);

    // The second prompt that leaves the others after one page marks the place for the third.
    first.prompt.resize(70);
    serve(followed_by(first, random_tokens(90, 6), {}), 0);
    serve(followed_by(first, random_tokens(90, 7), {}), 64);
  }
}

TEST_P(EngineTest, SnapshotsPreemptionAndSpeculationChangeNoText) {
  const auto request = [](unsigned index) {
    Request made{.prompt = random_tokens(90, index % 2), .max_tokens = 100, .sampling = {.seed = index}};
    if (index >= 2) made.sampling.logit_bias = {{1, 9}, {2, 9}};  // so that lookups find something
    return made;
  };
  std::vector<Tokens> expected(5);
  for (unsigned index = 0; index < expected.size(); ++index) expected[index] = alone(kBoth, request(index)).tokens;
  for (const auto& [pages, draft_error] : {std::pair{5, std::optional<float>()}, {64, 0.02F}}) {
    const EngineOptions options{.context = 192,
                                .pages = pages,
                                .max_sequences = 3,
                                .share_prefixes = true,
                                .speculation = {.lookup = !draft_error, .adaptive = false}};
    Rig rig(GetParam(), 32, options, draft_error, kBoth);
    std::vector<SequenceId> ids(expected.size());
    for (unsigned index = 0; index < ids.size(); ++index) ids[index] = rig.start(request(index));
    int drafted = 0;
    int foreseen = 0;
    for (size_t index = 0; index < ids.size(); ++index) {
      const Outcome outcome = rig.finish(ids[index]);
      EXPECT_EQ(outcome.tokens, expected[index]) << index;
      drafted += outcome.drafted;
      foreseen += outcome.foreseen;
    }
    EXPECT_GT(foreseen, 10);
    EXPECT_GT(drafted - foreseen, 10);
    EXPECT_EQ(rig.engine.scheduler().preemptions() > 0, pages == 5);
  }
}

TEST_P(EngineTest, APerfectRecurrentDraftIsNeverWrong) {
  Rig rig(GetParam(), 64, roomy({.share_prefixes = true, .speculation = {.adaptive = false}}), 0.0F, kBoth);
  for (int turn = 0; turn < 2; ++turn) {
    const Outcome outcome = rig.finish(rig.start(greedy(100, 41)));
    EXPECT_GT(outcome.foreseen, 30);
    EXPECT_EQ(outcome.foreseen, outcome.drafted);
  }
}

TEST(Rolling, ABenchmarkGoesBackToItsDepthAgainAndAgain) {
  Rig rig(true, 64, roomy({.max_sequences = 6, .kept_sequences = 6}), {}, kBoth);
  std::vector<SequenceId> ids(6);
  for (int run = 0; run < 3; ++run) {
    for (unsigned stream = 0; stream < ids.size(); ++stream) {
      Request request = followed_by(greedy(70, run == 0 ? 1 : 3, stream), random_tokens(run == 0 ? 0 : 9, run), {});
      request.snapshots = false;
      if (run == 0) ids[stream] = rig.engine.open();
      EXPECT_EQ(rig.engine.submit(ids[stream], request), run == 0 ? 0 : 70);
    }
    rig.finish(ids[0]);
    rig.outcomes.clear();
  }
}

// Each entry and state digests every token so far, so reading another's, or a stale one, shows.
class DigestMemory {
 public:
  explicit DigestMemory(const RollingSizes& sizes)
      : window_(sizes.window),
        entries_(static_cast<size_t>(sizes.window_pages) * kPageTokens),
        states_(sizes.state_slots) {}

  void check_slots(const StepInput& step) const {
    for (const SequenceInput& one : step.sequences) {
      for (const SequenceInput& other : step.sequences) {
        if (&one == &other || states_.empty()) continue;
        ASSERT_TRUE(one.next_state != other.next_state && (one.next_state != other.state || other.position == 0));
      }
    }
  }

  int32_t run(const SequenceInput& input, const Tokens& tokens) {
    uint64_t digest = 0;
    for (int position = 0; position < input.end(); ++position) {
      require(position != input.position || position == 0 || states_.empty() || states_.at(input.state) == digest,
              "the state at {} is another's", position);
      digest = (digest + static_cast<uint64_t>(tokens.at(position)) + 1) * 0x9e3779b97f4a7c15;
      if (entries_.empty() || position <= input.position - window_) continue;
      uint64_t& entry = entries_.at(input.window_pages[position / kPageTokens] * kPageTokens + position % kPageTokens);
      if (position >= input.position) entry = digest;
      require(entry == digest, "position {} holds another's entry", position);
    }
    if (!states_.empty()) states_.at(input.next_state) = digest;
    return static_cast<int32_t>(digest >> 63);
  }

 private:
  int window_;
  std::vector<uint64_t> entries_, states_;
};

// With the least memory that running sequences need, and a step always queued ahead.
void run_random_traffic(const RollingSizes& sizes, bool share_prefixes) {
  Scheduler scheduler({.context = 400,
                       .pages = 9,
                       .max_sequences = 3,
                       .max_tokens = 100,
                       .share_prefixes = share_prefixes,
                       .rolling = sizes});
  DigestMemory memory(sizes);
  std::mt19937 random(2);
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  std::vector<SequenceId> ids(5);
  for (SequenceId& id : ids) id = scheduler.open();
  std::vector<std::pair<Scheduler::Ticket, int32_t>> awaited;
  int cached_tokens = 0;
  for (int round = 0; round < 500; ++round) {
    SequenceId& id = ids[below(5)];
    Request next{.prompt = scheduler.sequence(below(2) == 0 ? id : ids[below(5)]).tokens, .max_tokens = below(200) - 1};
    next.prompt.resize(below(2) == 0 ? 1 + below(300) : std::min<size_t>(next.prompt.size() + 1 + below(9), 399),
                       below(2));
    cached_tokens += scheduler.sequence(id).progress.cached_tokens;
    if (below(3) == 0) scheduler.close(std::exchange(id, scheduler.open()));
    scheduler.cancel(id);
    scheduler.submit(id, next);
    for (int steps = below(50); steps > 0 && scheduler.busy(); --steps) {
      Scheduler::Step step;
      const auto earlier = std::exchange(awaited, {});
      ASSERT_TRUE(scheduler.schedule(step) || !earlier.empty());
      memory.check_slots(step.input);
      for (size_t index = 0; index < step.tickets.size(); ++index) {
        const SequenceInput& input = step.input.sequences[index];
        Tokens tokens = scheduler.holder(step.tickets[index])->tokens;
        if (input.previous_output) tokens.push_back(earlier.at(*input.previous_output).second);
        const int32_t token = memory.run(input, tokens);
        if (input.outputs > 0) awaited.emplace_back(step.tickets[index], token);
      }
      for (const auto& [ticket, token] : earlier) {
        Event event{ticket.sequence, token};
        if (below(100) == 0) event.finish = Finish::complete;
        if (scheduler.holder(ticket) != nullptr) scheduler.accept(event);
      }
    }
  }
  EXPECT_GT(scheduler.preemptions(), 5);
  EXPECT_GT(cached_tokens, 2000);
  for (const SequenceId id : ids) scheduler.close(id);
  if (share_prefixes) return;
  Scheduler::Step step;
  scheduler.schedule(step);
  EXPECT_EQ(scheduler.rolling_cache().free_pages(), sizes.window_pages);
  EXPECT_EQ(scheduler.rolling_cache().free_slots(), sizes.state_slots);
}

TEST(Rolling, UnderPressureEverySequenceReadsItsOwnWindowAndState) {
  for (const bool share_prefixes : {false, true}) {
    for (const RollingSizes& sizes : {RollingSizes{70, 3 * 4 + 2, 0}, {0, 0, 4}, {20, 16, 8}}) {
      run_random_traffic(sizes, share_prefixes);
    }
  }
}

TEST(Rolling, EqualPromptsAreComputedOnce) {
  Rig rig(false, 512, roomy({.max_sequences = 3, .share_prefixes = true}), {}, kBoth);
  const Tokens expected = alone(kBoth, greedy(230, 4)).tokens;
  const SequenceId ids[] = {rig.start(greedy(230, 4)), rig.start(greedy(230, 4)), rig.start(greedy(230, 4))};
  for (const SequenceId id : ids) {
    EXPECT_EQ(rig.finish(id).tokens, expected);
    EXPECT_EQ(rig.engine.scheduler().sequence(id).progress.cached_tokens, id == ids[0] ? 0 : 192);
  }
}

TEST(Rolling, WindowedLayersKeepOnlyTheirWindow) {
  const ModelInfo model{.layers = {PagedCache{128, 128, 8, 1024}, BorrowedCache{0}}};
  const auto bytes = [&](int context) {
    return cache_bytes(model,
                       runner_options(model, {.context = context, .pages = pages_for(context)}, 512).cache_sizes());
  };
  EXPECT_EQ(bytes(1024), 1024 * 4096);
  EXPECT_LT(bytes(1 << 17), 4096 * 4096);
  EXPECT_EQ(bytes(1 << 17), bytes(1 << 20));
}

TEST(Rolling, StatesLimitHowManySequencesRun) {
  FakeDevice device(true, 32);
  const TinyModel model(device, 0, kRecurrent);
  EXPECT_EQ(plan_memory(model, device, {.max_sequences = 0}).options.max_sequences, 128);
  device.free_bytes = 450'000;
  const MemoryPlan plan = plan_memory(model, device, {.max_sequences = 0});
  EXPECT_LT(plan.options.max_sequences, 128);
  EXPECT_GT(plan.options.max_sequences, 4);
  EXPECT_LE(plan.cache_bytes[0] + plan.working_bytes, device.free_bytes);
}

TEST(LayerCaches, RefusesAQuantizedTypeThatDoesNotDivideAHead) {
  const ModelInfo model{.layers = {PagedCache{64, 80, 2}}};
  EXPECT_EQ(cache_bytes(model, {{Type::Q4_0, Type::BF16}, 1}), (36 + 160) * 2 * kPageTokens);
  EXPECT_TRUE(fails_saying("have 80; use -ctv f16", [&] { cache_bytes(model, {{Type::Q8_0, Type::Q8_0}, 1}); }));
}

}  // namespace
}  // namespace wayra
