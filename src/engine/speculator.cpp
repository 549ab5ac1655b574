#include "engine/speculator.h"

#include <algorithm>

#include "engine/memory_plan.h"

namespace wayra {
namespace {

constexpr int kMediumMatchTokens = 3;
constexpr int kLongMatchTokens = 6;

constexpr SampleSettings kGreedy{.top_k = 1, .top_p = 1, .temperature = 1};

}  // namespace

Speculator::Speculator(const SpeculationOptions& options, const Runner& main, int64_t vocabulary, Device& device)
    : options_(options),
      vocabulary_(vocabulary),
      max_rows_(std::min(kMaxVerifiedRows, main.max_tokens())),
      seats_(static_cast<size_t>(main.options().max_sequences)) {
  if (options.draft == nullptr) return;
  runner_.emplace(*options.draft, device, draft_runner_options(main.options()));
  runner_->prepare();
  recurrent_ = is_recurrent(options.draft->info());
}

bool Speculator::wants_tokens(const Scheduler& scheduler) {
  const int limit = row_limit(static_cast<int>(scheduler.running().size()));
  return limit > 0 && std::ranges::any_of(scheduler.running(), [&](const Scheduler::Sequence* sequence) {
           return sequence->computed >= sequence->length() && choose(*sequence, limit).length > 0;
         });
}

void Speculator::extend(Scheduler& scheduler, Scheduler::Step& step) {
  std::vector<SequenceInput>& inputs = step.input.sequences;
  const bool plain = step.input.phase == Phase::decode &&
                     std::ranges::all_of(inputs, [](const SequenceInput& input) { return input.tokens.size() <= 1; });
  const int limit = plain ? row_limit(static_cast<int>(inputs.size())) : 0;
  for (size_t index = 0; index < inputs.size(); ++index) {
    SequenceInput& input = inputs[index];
    const Scheduler::Sequence& sequence = scheduler.sequence(step.tickets[index].sequence);
    if (runner_ && !recurrent_) {
      // Full pages are computed for the draft model too even while it rests, so this holds for adopted ones as well.
      int& computed = seat_of(sequence).computed;
      computed = std::max(computed, (input.position - max_rows_) / kPageTokens * kPageTokens);
    }
    if (limit > 0 && input.outputs == 1) draft(scheduler, sequence, input.previous_output ? 0 : limit, input);
    const int known = std::min(sequence.computed, sequence.length());
    if (runner_ && seat_of(sequence).computed / kPageTokens < known / kPageTokens) catch_up(sequence, known, false);
  }
}

void Speculator::record_verdict(const Scheduler::Sequence& sequence, int drafted, int accepted) {
  Seat& seat = seat_of(sequence);
  seat.acceptance[seat.source].record(drafted, accepted);
  seat.computed = std::min(seat.computed, sequence.length() - 1);
}

void Speculator::record_time(int sequences, int drafted, double seconds) {
  if (!options_.adaptive) return;
  if (drafted > 0) {
    if (plain_time_.is_known(sequences)) cost_of(last_source_).record(drafted, seconds, plain_time_.seconds());
    plain_time_.record_draft();
    return;
  }
  plain_time_.record(sequences, seconds);
  lookup_cost_.skip();
  model_cost_.skip();
}

Speculator::Seat& Speculator::seat_of(const Scheduler::Sequence& sequence) {
  Seat& seat = seats_[sequence.seat];
  if (seat.turn != sequence.turn) seat = {.turn = sequence.turn};
  return seat;
}

// The longest draft for each sequence of a step.
int Speculator::row_limit(int sequences) const {
  if (sequences == 0 || (options_.adaptive && !plain_time_.is_known(sequences))) return 0;
  return std::min(options_.max_tokens, max_rows_ / sequences - 1);
}

// A lookup costs less than the draft model, so it goes first.
Speculator::Choice Speculator::choose(const Scheduler::Sequence& sequence, int limit) {
  const auto length_for = [&](Source source) {
    if (!options_.adaptive) return limit;
    const double rate = seat_of(sequence).acceptance[source].rate();
    return cost_of(source).best_length(rate, std::min(options_.min_tokens, limit), limit);
  };
  if (const Lookup found = options_.lookup ? look_up(sequence.tokens) : Lookup{}; found.matched > 0) {
    const Source source = found.matched >= kLongMatchTokens     ? kLongMatch
                          : found.matched >= kMediumMatchTokens ? kMediumMatch
                                                                : kShortMatch;
    if (const int length = length_for(source); length > 0) return {source, length, found.next};
  }
  return {kDraftModel, runner_ ? length_for(kDraftModel) : 0};
}

void Speculator::draft(Scheduler& scheduler, const Scheduler::Sequence& sequence, int limit, SequenceInput& input) {
  Seat& seat = seat_of(sequence);
  const Choice choice = limit > 0 ? choose(sequence, limit) : Choice{};
  if (choice.length == 0) {
    for (Acceptance& acceptance : seat.acceptance) acceptance.skip();
    return;
  }
  const int length = scheduler.reserve_draft(sequence.id, choice.length);
  if (length == 0) return;
  seat.rows = {sequence.tokens.back()};
  seat.source = last_source_ = choice.source;
  if (choice.source == kDraftModel) {
    draft_with_model(sequence, length);
  } else {
    // A match near the end runs on into the draft itself.
    const int period = sequence.length() - choice.next;
    for (int index = 0; index < length; ++index) seat.rows.push_back(sequence.tokens[choice.next + index % period]);
  }
  input.tokens = seat.rows;
  input.pages = sequence.table.pages;
  input.outputs = static_cast<int>(seat.rows.size());
  if (!sequence.draft_slots.empty()) input.draft_states = std::span(sequence.draft_slots).first(seat.rows.size() - 1);
}

// Queues the draft model's steps for the positions below `end`, and returns the last one's result.
StepResult Speculator::catch_up(const Scheduler::Sequence& sequence, int end, bool predict) {
  StepResult result;
  for (int& computed = seat_of(sequence).computed; computed < end;) {
    const int count = std::min(end - computed, runner_->max_tokens());
    const SequenceInput input{.tokens = std::span(sequence.tokens).subspan(computed, count),
                              .position = computed,
                              .pages = sequence.table.pages,
                              .outputs = predict && computed + count == end ? 1 : 0,
                              .sampling = kGreedy,
                              .state = sequence.seat,
                              .next_state = sequence.seat};
    result = runner_->run({count <= kMaxVerifiedRows ? Phase::decode : Phase::prefill, {input}});
    computed += count;
  }
  return result;
}

void Speculator::draft_with_model(const Scheduler::Sequence& sequence, int length) {
  Seat& seat = seat_of(sequence);
  seat.computed = std::min(seat.computed, sequence.length() - 1);
  std::vector<StepResult> results;
  results.push_back(catch_up(sequence, sequence.length(), true));
  const auto spare_slot = static_cast<int32_t>(seats_.size());
  while (std::ssize(results) < length) {
    const SequenceInput input{.previous_output = 0,
                              .position = seat.computed++,
                              .pages = sequence.table.pages,
                              .outputs = 1,
                              .sampling = kGreedy,
                              .state = results.size() == 1 ? sequence.seat : spare_slot,
                              .next_state = spare_slot};
    results.push_back(runner_->run({Phase::decode, {input}}));
  }
  for (StepResult& result : results) {
    const int32_t token = result.token(0);
    if (token < 0 || token >= vocabulary_) break;
    seat.rows.push_back(token);
  }
  const int kept = recurrent_ ? 0 : static_cast<int>(seat.rows.size()) - 1;
  seat.computed = std::min(seat.computed, sequence.length() + kept);
}

}  // namespace wayra
