#include "engine/service.h"

#include <algorithm>
#include <atomic>
#include <semaphore>
#include <thread>

#include "engine/memory_plan.h"
#include "engine/rig.h"
#include "file_helpers.h"

namespace wayra {
namespace {

using namespace std::chrono_literals;

constexpr auto kPatience = 60s;  // reached only by a test that fails

struct Served {
  explicit Served(const ServiceOptions& options) : service(model, device, options) {}

  FakeDevice device{true, 32};
  TinyModel model{device};
  Service service;
};

ServiceOptions sized(int pages, int max_sequences, int max_waiting = 100) {
  return {{.context = 256, .pages = pages, .max_sequences = max_sequences, .share_prefixes = true}, max_waiting};
}

Outcome read_all(Stream& stream) {
  Outcome outcome;
  while (!outcome.finish) {
    const std::vector<Event> events = stream.read(kPatience);
    require(!events.empty(), "no event came");
    for (const Event& event : events) outcome.add(event);
  }
  return outcome;
}

// Holds the engine's thread at the start of each step.
class Gate {
 public:
  explicit Gate(FakeDevice& device) {
    device.before_run = [this] {
      if (open_) return;
      arrived_.release();
      passes_.acquire();
    };
  }

  void await_step() { arrived_.acquire(); }

  void pass_step() {
    passes_.release();
    await_step();
  }

  void open() {
    open_ = true;
    passes_.release();
  }

 private:
  std::atomic<bool> open_ = false;
  std::counting_semaphore<> arrived_{0}, passes_{0};
};

TEST(Service, ClientsThatShareAndOverfillThePoolAllGetTheirOwnText) {
  std::vector<Request> requests;
  std::vector<Tokens> expected;
  for (unsigned kind = 0; kind < 6; ++kind) {
    requests.push_back(greedy(static_cast<int>(10 + 23 * kind), 70, kind % 2));
    requests.back().sampling = {.temperature = kind % 3 == 0 ? 0.0F : 0.8F, .seed = kind};
    expected.push_back(alone(requests.back()).tokens);
  }
  Served served(sized(7, 6));
  std::vector<std::jthread> clients(12);
  for (size_t client = 0; client < clients.size(); ++client) {
    clients[client] = std::jthread([&, client] {
      for (size_t turn = client; turn < client + 3; ++turn) {
        Stream stream = served.service.submit(requests[turn % 6]);
        EXPECT_EQ(served.service.health().state, Health::State::ok);
        EXPECT_LE(served.service.metrics().used_pages, 7);
        if (turn % 3 == client % 2) {
          stream.read(client % 4 < 2 ? 0s : kPatience);  // and leaves
        } else {
          EXPECT_EQ(read_all(stream).tokens, expected[turn % 6]);
        }
      }
    });
  }
  clients.clear();
  EXPECT_TRUE(served.service.drain(kPatience));
  const ServiceMetrics metrics = served.service.metrics();
  EXPECT_EQ(metrics.requests, 36);
  EXPECT_EQ(metrics.used_pages + metrics.running + metrics.waiting, 0);
  EXPECT_GT(metrics.cached_tokens, 0);
}

TEST(Service, CountsWhatChoicesAndLaterTurnsShare) {
  Served served(sized(16, 4));
  Request request = greedy(130, 70);
  std::vector<Stream> choices = served.service.submit(std::vector<Request>(3, request));
  const Tokens reply = read_all(choices[0]).tokens;
  EXPECT_EQ(choices[0].usage().cached_tokens, 0);
  for (Stream& choice : std::span(choices).subspan(1)) {
    EXPECT_EQ(read_all(choice).tokens, reply);
    EXPECT_EQ(choice.usage().cached_tokens, 128);
  }
  request.prompt.insert(request.prompt.end(), reply.begin(), reply.end());
  request.max_tokens = 5;
  Stream turn = served.service.submit(request);
  EXPECT_EQ(read_all(turn).tokens, alone(request).tokens);
  EXPECT_EQ(turn.usage().prompt_tokens, 200);
  EXPECT_EQ(turn.usage().cached_tokens, 192);
  EXPECT_EQ(turn.usage().generated_tokens, 5);
  EXPECT_GT(std::min(turn.usage().prompt_seconds, turn.usage().generation_seconds), 0);

  const ServiceMetrics metrics = served.service.metrics();
  EXPECT_EQ(metrics.prompt_tokens, 130 + 2 + 2 + 8);
  EXPECT_EQ(metrics.generated_tokens, 215);
  EXPECT_EQ(metrics.cached_pages, 3);
}

TEST(Service, RefusesAPromptThatIsTooLongWithBothCounts) {
  Served served(sized(4, 1));
  try {
    served.service.submit(greedy(257, 1));
    FAIL();
  } catch (const PromptTooLong& error) {
    EXPECT_EQ(std::pair(error.prompt_tokens, error.context), std::pair(int64_t{257}, 256));
    EXPECT_NE(std::string(error.what()).find("257 tokens but the context holds 256"), std::string::npos);
  }
}

TEST(Service, AStalledEngineStillAnswersAndRefuses) {
  ServiceOptions options = sized(4, 1, 2);
  options.stall_after = 0ms;
  Served served(options);
  Gate gate(served.device);
  EXPECT_EQ(served.service.health().state, Health::State::ok);
  Stream first = served.service.submit(greedy(5, 3));
  gate.await_step();
  EXPECT_TRUE(first.read(1ms).empty());
  EXPECT_EQ(served.service.health().state, Health::State::stalled);
  EXPECT_THROW(served.service.submit(std::vector<Request>(3, greedy(5, 3))), QueueFull);
  std::vector<Stream> others = served.service.submit(std::vector<Request>(2, greedy(5, 3)));
  EXPECT_THROW(served.service.submit(greedy(5, 3)), QueueFull);
  EXPECT_EQ(served.service.metrics().waiting, 3);

  EXPECT_FALSE(served.service.drain(1ms));
  EXPECT_EQ(read_all(first).finish, Finish::failed);
  EXPECT_EQ(read_all(others[1]).finish, Finish::failed);
  gate.open();
}

TEST(Service, AClientThatLeavesDuringALongPromptFreesItsPagesAtTheNextStep) {
  Served served(sized(8, 2));
  Gate gate(served.device);
  std::vector<Stream> streams = served.service.submit({greedy(250, 1, 1), greedy(180, 1, 2)});
  gate.await_step();
  streams.pop_back();
  gate.pass_step();  // the first step has a second queued behind it
  gate.pass_step();
  EXPECT_EQ(served.service.metrics().used_pages, 4);
  gate.open();
  EXPECT_EQ(read_all(streams[0]).finish, Finish::length);
}

TEST(Service, DrainingFinishesWhatHasBegunAndTakesNoMore) {
  Served served(sized(4, 1));
  std::vector<Stream> streams = served.service.submit({greedy(5, 20), greedy(6, 20)});
  EXPECT_TRUE(served.service.drain(kPatience));
  for (Stream& stream : streams) EXPECT_EQ(read_all(stream).tokens.size(), 20);
  EXPECT_EQ(served.service.health().state, Health::State::draining);
  EXPECT_THROW(served.service.submit(greedy(5, 1)), Unavailable);
}

TEST(Service, ADeviceThatFailsFailsEveryRequestAndSaysWhy) {
  std::optional<Served> served(sized(4, 1));
  served->device.before_run = [] { fail("the device is lost"); };
  std::vector<Stream> streams = served->service.submit({greedy(5, 20), greedy(6, 20)});
  EXPECT_EQ(read_all(streams[0]).error, "the engine has failed: the device is lost");
  EXPECT_EQ(served->service.health().state, Health::State::failed);
  EXPECT_THROW(served->service.submit(greedy(5, 1)), Unavailable);
  served.reset();
  EXPECT_EQ(read_all(streams[1]).finish, Finish::failed);
}

TEST(MemoryPlan, RefusesACacheThatDoesNotFit) {
  FakeDevice device(false, 32);
  const TinyModel model(device);
  device.free_bytes = 60'000;
  EXPECT_TRUE(fails_saying("a KV cache of 512 tokens takes", [&] { plan_memory(model, device, {.context = 512}); }));
  EXPECT_EQ(plan_memory(model, device, {.context = 256}).options.pages, 4);
}

TEST(MemoryPlan, FitsTheDeviceAndNothingIsAllocatedLater) {
  for (const size_t kibibytes : {160, 250, 100'000}) {
    FakeDevice device(true, 32);
    const TinyModel model(device);
    device.free_bytes = kibibytes << 10;
    const EngineOptions options =
        plan_memory(model, device, {.max_sequences = 40, .speculation = {.draft = &model}}).options;
    EXPECT_EQ(options.context == TinyModel::kPositions, kibibytes > 250);
    EXPECT_EQ(options.pages, pages_for(options.context) * (kibibytes > 250 ? 40 : 1));

    device.allocated_bytes = 0;
    Engine engine(model, device, options);
    const size_t at_load = device.allocated_bytes;
    EXPECT_LE(at_load, device.free_bytes);
    for (const Request& request : {greedy(options.context, 1), greedy(3, 40), greedy(40, 20)})
      engine.submit(engine.open(), request);
    int finished = 0;
    while (engine.busy())
      finished += static_cast<int>(std::ranges::count(engine.step(), Finish::length, &Event::finish));
    EXPECT_EQ(finished, 3);
    EXPECT_EQ(device.allocated_bytes, at_load);
  }
}

}  // namespace
}  // namespace wayra
