#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/request.h"
#include "engine/snapshot_list.h"
#include "engine/step_input.h"

namespace wayra {

struct SchedulerOptions {
  int context = 0;        // tokens in a sequence
  int pages = 0;          // in the cache; enough for one full context at least
  int max_sequences = 0;  // running at once
  int max_tokens = 0;     // in a step
  bool share_prefixes = false;
  bool deterministic = false;  // reuses only what was computed in the phase that the request would compute it in
  RollingSizes rolling;        // enough for `max_sequences` and one step; snapshots take the rest
};

// Decides what each step computes, and which pages each sequence holds. It knows no model and no device.
//
// Requests start in order of arrival, and take pages as they grow. When there are none, the youngest is pre-empted: it
// waits, then computes its tokens again, each in its own phase. Prompt steps and decode steps take turns.
//
// A windowed or recurrent model can go on only from a snapshot. These are taken shortly before the end of a prompt,
// where a chat template may later write something else; at that end; where a prompt leaves the tree of shared pages;
// at the latest full page; and wherever a request stops.
class Scheduler {
 public:
  enum class State : uint8_t { idle, waiting, running };

  // Of a sequence's latest request.
  struct Progress {
    int cached_tokens = 0;
    int preemptions = 0;
    std::optional<std::chrono::steady_clock::time_point> first_step;
  };

  struct Sequence {
    SequenceId id = 0;
    State state = State::idle;
    int64_t turn = 0;             // differs each time it is queued, and rises with time
    Request request;              // its prompt has moved to `tokens`
    std::vector<int32_t> tokens;  // the prompt, then the reply so far
    int prompt_end = 0;           // positions below this belong to Phase::prefill
    int64_t wanted_end = 0;       // the size of `tokens` that `max_tokens` allows
    int computed = 0;             // positions in the cache, those of a step that is still running included
    PageTable table;
    int seat = 0;          // below `max_sequences`, and unique among running sequences
    int last_output = -1;  // its row in the last step that gave it one; -1 until it has had one in this seat
    Progress progress;

    // Only for a windowed or recurrent model.
    Rolling rolling;  // while it runs
    SnapshotList snapshots;
    int reviewed = 0;                  // the snapshots up to this position have been taken
    int branch = 0;                    // where its tokens leave the tree, if that has no snapshot there
    std::vector<int32_t> draft_slots;  // for the states after the drafted tokens that are not yet accepted

    int length() const { return static_cast<int>(tokens.size()); }
  };

  // One sequence's part of a step, beside its SequenceInput.
  struct Ticket {
    SequenceId sequence;
    int64_t turn;
    bool first_output = false;  // since it took its seat
  };

  struct Step {
    StepInput input;              // valid until the scheduler is next changed
    std::vector<Ticket> tickets;  // one for each of its sequences
  };

  explicit Scheduler(const SchedulerOptions& options);

  SequenceId open();
  void close(SequenceId id);

  // Returns how many of the prompt's tokens the sequence has in its own cache.
  int submit(SequenceId id, Request request);
  void cancel(SequenceId id);

  bool busy() const { return !running_.empty() || !waiting_.empty(); }
  const std::vector<Sequence*>& running() const { return running_; }
  const Sequence& sequence(SequenceId id) const { return sequences_.at(id); }
  const PrefixCache& cache() const { return cache_; }
  const RollingCache& rolling_cache() const { return rolling_; }
  int64_t preemptions() const { return preemptions_; }

  // Fills in the next step, or returns false if there is nothing to compute. The outputs of the step before may still
  // be awaited, if they are sampled on the device; all earlier ones must have been accepted.
  bool schedule(Step& step);

  // Takes free pages and `draft_slots` for drafted tokens after those just scheduled, and returns how many have room.
  // The sequence's pages may move in memory.
  int reserve_draft(SequenceId id, int tokens);

  // Null if the ticket's request has ended or been pre-empted since.
  const Sequence* holder(const Ticket& ticket) const;

  // Gives a running sequence the event's token, and completes the event. It may come with a `finish` of its own.
  // A `foreseen` token has been computed by the same step.
  void accept(Event& event);

 private:
  Sequence& find(SequenceId id);
  int reply_end(const Sequence& sequence) const;
  bool in_reply(const Sequence& sequence) const;
  int reusable_tokens(const Sequence& sequence, const Request& request) const;

  void admit();
  bool make_room(const Sequence& sequence, size_t pages);
  void grow_or_preempt();
  void fill_decode(Step& step);
  void fill_prefill(Step& step, int room);
  int add_to_step(Sequence& sequence, int tokens, Step& step);
  void stop(Sequence& sequence);
  void keep_cache(Sequence& sequence, int tokens);

  std::optional<PageContent> page_of(const Sequence& sequence, size_t index) const;
  std::optional<PageContent> next_page(const Sequence& sequence) const;
  bool computes_next_page_of(const Sequence& leader, const Sequence& sequence) const;
  void publish(Sequence& sequence);
  void adopt(Sequence& sequence);

  int next_snapshot(const Sequence& sequence, int position) const;
  int step_limit(const Sequence& sequence) const;
  bool prepares_snapshot_for(const Sequence& leader, const Sequence& sequence) const;
  void take_snapshots(Sequence& sequence);
  void adopt_snapshot(Sequence& sequence);
  void resume(Sequence& sequence);

  SchedulerOptions options_;
  RollingCache rolling_;  // outlives the snapshots in the members below
  PrefixCache cache_;
  std::unordered_map<SequenceId, Sequence> sequences_;
  std::deque<Sequence*> waiting_;
  std::vector<Sequence*> running_;  // the oldest first
  std::vector<int> free_seats_;
  int64_t next_number_ = 1;  // for ids and turns
  int64_t preemptions_ = 0;
  Phase last_phase_ = Phase::decode;
};

}  // namespace wayra
