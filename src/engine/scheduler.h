#pragma once

#include <cstdint>
#include <deque>
#include <unordered_map>
#include <vector>

#include "cache/page_pool.h"
#include "engine/request.h"
#include "engine/step_input.h"

namespace wayra {

struct SchedulerLimits {
  int context = 0;        // tokens in a sequence
  int pages = 0;          // in the cache; enough for one full context at least
  int max_sequences = 0;  // running at once
  int max_tokens = 0;     // in a step
};

// Decides what each step computes, and which pages each sequence holds. It knows no model and no device.
//
// Requests start in order of arrival, each once there are pages for its longest possible reply, so one that has
// started always finishes. Prompt steps and decode steps take turns when both have work.
class Scheduler {
 public:
  enum class State : uint8_t { idle, waiting, running };

  struct Sequence {
    SequenceId id = 0;
    State state = State::idle;
    int64_t turn = 0;  // differs for each request, and rises with time
    SamplingOptions sampling;
    std::vector<int32_t> end_tokens;
    std::vector<int32_t> tokens;  // the prompt, then the reply so far
    int prompt_end = 0;           // positions below this belong to Phase::prefill
    int64_t wanted_end = 0;       // the size of `tokens` that `max_tokens` allows
    int computed = 0;             // positions in the cache, those of a step that is still running included
    PageList pages;
    int seat = 0;          // below `max_sequences`, and unique among running sequences
    int last_output = -1;  // its row in the last step that gave it one; -1 until its request has had one
  };

  // Who gets one of a step's outputs.
  struct Ticket {
    SequenceId sequence;
    int64_t turn;
  };

  explicit Scheduler(const SchedulerLimits& limits);

  SequenceId open();
  void close(SequenceId id);

  // Returns how many of the prompt's tokens are in the cache already.
  int submit(SequenceId id, Request request);
  void cancel(SequenceId id);

  bool busy() const { return !running_.empty() || !waiting_.empty(); }
  const PagePool& pool() const { return pool_; }

  struct Step {
    StepInput input;               // valid until the scheduler is next changed
    std::vector<Ticket> tickets;   // one for each output
    std::vector<Ticket> starting;  // the requests whose first output is among them
  };

  // Fills in the next step, or returns false if there is nothing to compute. The outputs of the step before may still
  // be awaited, if they are sampled on the device; all earlier ones must have been accepted.
  bool schedule(Step& step);

  // Null if the ticket's request has ended since.
  const Sequence* holder(const Ticket& ticket) const;

  // Gives a running sequence its next token, which may be kInvalidLogits.
  Event accept(SequenceId id, int32_t token);

 private:
  Sequence& find(SequenceId id);
  int reply_end(const Sequence& sequence) const;
  void admit();
  bool reserve(Sequence& sequence);
  void add_to_step(Sequence& sequence, int tokens, Step& step);
  void stop(Sequence& sequence);
  void keep_cache(Sequence& sequence, int tokens);

  SchedulerLimits limits_;
  PagePool pool_;
  std::unordered_map<SequenceId, Sequence> sequences_;
  std::deque<Sequence*> waiting_;
  std::vector<Sequence*> running_;
  std::vector<int> free_seats_;
  int64_t next_number_ = 1;  // for ids and turns
  Phase last_phase_ = Phase::decode;
};

}  // namespace wayra
