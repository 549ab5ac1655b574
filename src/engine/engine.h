#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/request.h"
#include "engine/runner.h"
#include "engine/sampler.h"
#include "engine/scheduler.h"

namespace wayra {

// The model's own context, or as much of it as fits in the device's free memory.
int fitting_context(const ModelInfo& model, const DeviceInfo& device, const CacheTypes& types);

// Generates tokens for any number of requests at once. One thread uses it, calling `step` while it is `busy`.
class Engine {
 public:
  Engine(const Model& model, Device& device, const RunnerOptions& options);

  SequenceId open() { return scheduler_.open(); }
  void close(SequenceId id) { scheduler_.close(id); }  // cancels its request and frees its pages

  // Queues a request, and returns how many of its prompt's tokens the sequence has in its cache already.
  // Throws an Error, changing nothing, if the request cannot be served.
  int submit(SequenceId id, Request request);

  // No further event comes for the sequence's request. What has been computed stays in its cache.
  void cancel(SequenceId id) { scheduler_.cancel(id); }

  bool busy() const { return scheduler_.busy(); }

  // Waits for one step. Its events are valid until the next call.
  std::span<const Event> step();

  Runner& runner() { return runner_; }

 private:
  struct Launched {
    std::vector<Scheduler::Ticket> tickets;
    StepResult result;
    bool samples_on_host = false;
  };

  std::optional<Launched> launch();
  void load_bias(const Scheduler::Sequence& sequence);
  void collect(Launched& launched);

  int64_t vocabulary_;
  bool asynchronous_;
  Runner runner_;
  Scheduler scheduler_;
  Sampler sampler_;
  Scheduler::Step next_;
  std::optional<Launched> in_flight_;
  std::vector<Event> events_;
};

}  // namespace wayra
