#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "engine/engine_options.h"
#include "engine/request.h"
#include "engine/runner.h"
#include "engine/scheduler.h"
#include "engine/speculator.h"
#include "engine/token_picker.h"

namespace wayra {

// Generates tokens for any number of requests at once. One thread uses it, calling `step` while it is `busy`.
class Engine {
 public:
  struct Counts {
    int64_t steps = 0;
    int64_t sequences = 0;  // summed over the steps
  };

  Engine(const Model& model, Device& device, const EngineOptions& options);

  SequenceId open() { return scheduler_.open(); }
  void close(SequenceId id) { scheduler_.close(id); }  // cancels its request and frees its pages

  // Queues a request, and returns how many of its prompt's tokens the sequence has in its own cache already.
  // Throws an Error, changing nothing, if the request cannot be served.
  int submit(SequenceId id, Request request);

  // No further event comes for the sequence's request. What has been computed stays in its cache.
  void cancel(SequenceId id) { scheduler_.cancel(id); }

  bool busy() const { return scheduler_.busy(); }

  // Waits for one step. Its events are valid until the next call. With speculation a sequence may have several.
  std::span<const Event> step();

  Runner& runner() { return runner_; }
  const Scheduler& scheduler() const { return scheduler_; }
  const Counts& counts() const { return counts_; }

 private:
  // The outputs of one sequence in a step.
  struct Awaited {
    Scheduler::Ticket ticket;
    int first_output = 0;
    bool sampled = false;  // on the device
    bool greedy = false;
    std::vector<int32_t> draft;
    std::optional<int> mask_row;     // of a constrained request
    std::span<const uint32_t> mask;  // that row of `masks_`, once it is filled
  };

  struct Launched {
    Phase phase = Phase::prefill;
    std::vector<Awaited> awaited;
    StepResult result;
    int drafted = 0;
    int masks = 0;
    bool needs_host = false;  // to know its tokens, so no step can be queued behind it
  };

  std::optional<Launched> launch();
  void start_output(const Scheduler::Sequence& sequence);
  void apply_masks(Launched& launched);
  void collect(Launched& launched);
  void collect(Launched& launched, const Awaited& awaited, const Scheduler::Sequence& sequence);

  int64_t vocabulary_;
  bool asynchronous_;
  Runner runner_;
  Scheduler scheduler_;
  TokenPicker picker_;
  std::vector<uint32_t> masks_;  // of the step that is being collected
  std::optional<Speculator> speculator_;
  Scheduler::Step next_;
  std::optional<Launched> in_flight_;
  std::chrono::steady_clock::time_point step_start_;  // of the work that is collected next
  std::vector<Event> events_;
  Counts counts_;
};

}  // namespace wayra
