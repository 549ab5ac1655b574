#pragma once

#include <gtest/gtest.h>

#include <map>
#include <utility>

#include "engine/engine.h"
#include "engine/fakes.h"

namespace wayra {

using Tokens = std::vector<int32_t>;

struct Outcome {
  Tokens tokens;
  std::optional<Finish> finish;
  std::string error;
  std::vector<Logprobs> logprobs;
  int drafted = 0, foreseen = 0;

  void add(const Event& event) {
    EXPECT_FALSE(finish) << "an event came after the end";
    if (event.token) tokens.push_back(*event.token);
    if (event.logprobs) logprobs.push_back(*event.logprobs);
    finish = event.finish;
    error = event.error;
    drafted += event.drafted;
    foreseen += event.foreseen ? 1 : 0;
  }
};

struct Rig {
  // `draft_error` asks for a draft model, whose weights are that far from the model's.
  explicit Rig(bool asynchronous = false, int chunk = 512, EngineOptions options = {.context = 256},
               std::optional<float> draft_error = {}, const Kinds& kinds = {})
      : device(asynchronous, chunk),
        model(device, 0, kinds),
        draft(device, draft_error.value_or(0), kinds),
        engine(model, device, with_draft(options, draft_error ? &draft : nullptr)) {}

  static EngineOptions with_draft(EngineOptions options, const Model* draft) {
    options.speculation.draft = draft;
    return options;
  }

  SequenceId start(const Request& request) {
    const SequenceId id = engine.open();
    engine.submit(id, request);
    return id;
  }

  void step() {
    for (const Event& event : engine.step()) outcomes[event.sequence].add(event);
  }

  Outcome finish(SequenceId id) {
    while (engine.busy()) step();
    return std::exchange(outcomes[id], {});
  }

  FakeDevice device;
  TinyModel model, draft;
  Engine engine;
  std::map<SequenceId, Outcome> outcomes;
};

// By itself, in one chunk, on a synchronous device.
inline Outcome alone(const Request& request) {
  Rig rig;
  return rig.finish(rig.start(request));
}

inline Request greedy(int prompt, int max_tokens, unsigned seed = 1) {
  return {.prompt = random_tokens(prompt, seed), .max_tokens = max_tokens, .sampling = {.temperature = 0}};
}

// The parameter says whether the device is asynchronous.
class EngineTest : public testing::TestWithParam<bool> {};

}  // namespace wayra
