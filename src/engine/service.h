#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engine/engine_options.h"
#include "engine/request.h"

namespace wayra {

// Refusals that are not the request's fault.
class QueueFull : public Error {
 public:
  using Error::Error;
};

// The service is draining, or its device has failed.
class Unavailable : public Error {
 public:
  using Error::Error;
};

// Of one request, as far as its events have been read.
struct Usage {
  int prompt_tokens = 0;  // the cached ones included
  int cached_tokens = 0;
  int generated_tokens = 0;
  int drafted_tokens = 0, accepted_draft_tokens = 0;
  double queue_seconds = 0;       // from submission to its first step
  double prompt_seconds = 0;      // from there to the first token
  double generation_seconds = 0;  // from the first token to the last
};

// The counts are totals since the start.
struct ServiceMetrics {
  int64_t requests = 0;       // ended in any way
  int64_t prompt_tokens = 0;  // computed
  int64_t cached_tokens = 0;  // of prompts, not computed
  int64_t generated_tokens = 0;
  int64_t drafted_tokens = 0, accepted_draft_tokens = 0;
  int64_t steps = 0, step_sequences = 0;  // the second is summed over the steps
  int64_t preemptions = 0;
  double prompt_seconds = 0, generation_seconds = 0;  // summed over requests
  int running = 0, waiting = 0;
  int pages = 0;         // of kPageTokens tokens each
  int used_pages = 0;    // held by requests; 0 when there are none
  int cached_pages = 0;  // held only for their prefixes, and given up on demand
};

struct Health {
  enum class State : uint8_t { ok, stalled, draining, failed };

  State state = State::ok;
  std::string detail;  // a sentence, unless it is ok
};

struct ServiceOptions {
  // A `context`, `pages` or `max_sequences` of 0 is chosen to fit the device's free memory.
  EngineOptions engine{.max_sequences = 0, .share_prefixes = true};
  int max_waiting = 1024;                        // requests beyond those that can run at once
  std::chrono::milliseconds stall_after{60000};  // in one step
};

// The events of one request, for one thread at a time. Dropping it cancels the request. It may outlive the service.
class Stream {
 public:
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  // Every event since the last call, waiting up to `timeout` if there is none yet. A request's last has `finish`;
  // after that it returns nothing, at once.
  std::vector<Event> read(std::chrono::milliseconds timeout);

  const Usage& usage() const { return usage_; }

  // Frees the request's pages at the next step. No further event comes.
  void cancel();

 private:
  friend class Service;
  struct Channel;

  explicit Stream(std::shared_ptr<Channel> channel);

  std::shared_ptr<Channel> channel_;
  Usage usage_;
};

// Runs an Engine on a thread of its own. Any thread may call it, and no call but `drain` waits for a step.
class Service {
 public:
  // Takes all the device memory that it will need. From here on only its thread may use `device`.
  Service(const Model& model, Device& device, const ServiceOptions& options);
  ~Service();  // fails the requests that are left, once the current step has ended

  // With what was left open filled in.
  const EngineOptions& options() const;

  // Throws PromptTooLong, QueueFull, Unavailable, or a plain Error for a request that is wrong in another way.
  Stream submit(Request request);

  // Takes all or none. Requests with the same prompt compute it once.
  std::vector<Stream> submit(std::vector<Request> requests);

  ServiceMetrics metrics() const;
  Health health() const;

  // Refuses new work, and waits up to `grace` for the rest to end. What is left then fails, and the result is false.
  bool drain(std::chrono::milliseconds grace);

 private:
  class Loop;

  std::unique_ptr<Loop> loop_;
};

}  // namespace wayra
