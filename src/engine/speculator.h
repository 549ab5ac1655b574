#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/draft_policy.h"
#include "engine/engine_options.h"
#include "engine/runner.h"
#include "engine/scheduler.h"

namespace wayra {

// Adds guesses at the next tokens to decode steps, while that pays. A wrong guess costs only time.
//
// A draft model's cache has the same page numbers as the main one, so it is shared and freed along with it. Its
// recurrent states are not: each seat has one, which takes in known tokens only, from the first of each request.
class Speculator {
 public:
  Speculator(const SpeculationOptions& options, const Runner& main, int64_t vocabulary, Device& device);

  // Whether the next step should wait for the tokens that are on their way, so as to draft from them.
  bool wants_tokens(const Scheduler& scheduler);

  // To be called for every step, before it runs. Drafts follow a sequence's own token, and have an output each.
  void extend(Scheduler& scheduler, Scheduler::Step& step);

  void record_verdict(const Scheduler::Sequence& sequence, int drafted, int accepted);
  void record_time(int sequences, int drafted, double seconds);  // of a decode step

 private:
  enum Source : uint8_t { kShortMatch, kMediumMatch, kLongMatch, kDraftModel };

  struct Seat {
    int64_t turn = 0;
    int computed = 0;  // positions in the draft model's cache
    std::array<Acceptance, 4> acceptance{Acceptance(0.4), Acceptance(0.6), Acceptance(0.8), Acceptance(0.7)};
    Source source = kShortMatch;  // of its last draft
    std::vector<int32_t> rows;    // its last token, then that draft
  };

  struct Choice {
    Source source = kShortMatch;
    int length = 0;
    int next = 0;  // where a lookup's draft begins
  };

  Seat& seat_of(const Scheduler::Sequence& sequence);
  DraftCost& cost_of(Source source) { return source == kDraftModel ? model_cost_ : lookup_cost_; }
  int row_limit(int sequences) const;
  Choice choose(const Scheduler::Sequence& sequence, int limit);
  void draft(Scheduler& scheduler, const Scheduler::Sequence& sequence, int limit, SequenceInput& input);
  StepResult catch_up(const Scheduler::Sequence& sequence, int end, bool predict);
  void draft_with_model(const Scheduler::Sequence& sequence, int length);

  SpeculationOptions options_;
  int64_t vocabulary_;
  int max_rows_;
  std::optional<Runner> runner_;
  bool recurrent_ = false;  // the draft model
  std::vector<Seat> seats_;
  DraftCost lookup_cost_, model_cost_;
  Source last_source_ = kShortMatch;
  PlainTime plain_time_;
};

}  // namespace wayra
