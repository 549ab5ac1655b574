#include "engine/scheduler.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace wayra {
namespace {

int length(const Scheduler::Sequence& sequence) { return static_cast<int>(sequence.tokens.size()); }

}  // namespace

Scheduler::Scheduler(const SchedulerLimits& limits) : limits_(limits), pool_(static_cast<size_t>(limits.pages)) {
  for (int seat = limits.max_sequences - 1; seat >= 0; --seat) free_seats_.push_back(seat);
}

SequenceId Scheduler::open() {
  const SequenceId id = next_number_++;
  sequences_[id].id = id;
  return id;
}

void Scheduler::close(SequenceId id) {
  cancel(id);
  keep_cache(find(id), 0);
  sequences_.erase(id);
}

int Scheduler::submit(SequenceId id, Request request) {
  Sequence& sequence = find(id);
  require(sequence.state == State::idle, "sequence {} has not finished its last request", id);
  require(!request.prompt.empty(), "the prompt is empty");
  require(std::ssize(request.prompt) <= limits_.context,
          "the prompt has {} tokens but the context holds {}; shorten the prompt or raise the context size (-c)",
          request.prompt.size(), limits_.context);

  const auto size = static_cast<int>(request.prompt.size());
  const auto common =
      static_cast<int>(std::ranges::mismatch(request.prompt, sequence.tokens).in1 - request.prompt.begin());
  keep_cache(sequence, std::min({sequence.computed, common, size - 1}));  // the last token has to give logits
  // A request that goes on from a token generated here computes it as if the reply had never paused.
  const bool resumes =
      common == size && sequence.computed == size - 1 && sequence.prompt_end < size && request.max_tokens != 0;
  sequence.prompt_end = resumes ? size - 1 : size;
  sequence.wanted_end =
      request.max_tokens < 0 ? std::numeric_limits<int64_t>::max() : int64_t{size} + request.max_tokens;
  sequence.tokens = std::move(request.prompt);
  sequence.end_tokens = std::move(request.end_tokens);
  sequence.sampling = std::move(request.sampling);
  sequence.turn = next_number_++;
  sequence.last_output = -1;
  sequence.state = State::waiting;
  waiting_.push_back(&sequence);
  return sequence.computed;
}

void Scheduler::cancel(SequenceId id) {
  Sequence& sequence = find(id);
  if (sequence.state == State::running) stop(sequence);
  if (sequence.state == State::waiting) std::erase(waiting_, &sequence);
  sequence.state = State::idle;
}

bool Scheduler::schedule(Step& step) {
  admit();
  const auto in_prompt = [](const Sequence* sequence) { return sequence->computed < sequence->prompt_end; };
  const auto in_reply = [&](const Sequence* sequence) {
    return !in_prompt(sequence) && sequence->computed + 1 < reply_end(*sequence);
  };
  const bool can_prefill = std::ranges::any_of(running_, in_prompt);
  const bool can_decode = std::ranges::any_of(running_, in_reply);
  if (!can_prefill && !can_decode) return false;
  last_phase_ = can_prefill && (!can_decode || last_phase_ == Phase::decode) ? Phase::prefill : Phase::decode;

  step.input.phase = last_phase_;
  step.input.sequences.clear();
  step.tickets.clear();
  step.starting.clear();
  int room = limits_.max_tokens;
  for (Sequence* sequence : running_) {
    if (last_phase_ == Phase::decode) {
      if (in_reply(sequence)) add_to_step(*sequence, 1, step);
    } else if (room > 0 && in_prompt(sequence)) {
      const int tokens = std::min(room, sequence->prompt_end - sequence->computed);
      add_to_step(*sequence, tokens, step);
      room -= tokens;
    }
  }
  return true;
}

const Scheduler::Sequence* Scheduler::holder(const Ticket& ticket) const {
  const auto found = sequences_.find(ticket.sequence);
  if (found == sequences_.end()) return nullptr;
  const Sequence& sequence = found->second;
  return sequence.state == State::running && sequence.turn == ticket.turn ? &sequence : nullptr;
}

Event Scheduler::accept(SequenceId id, int32_t token) {
  Sequence& sequence = find(id);
  Event event{.sequence = id};
  if (token == kInvalidLogits) {
    event.finish = Finish::failed;
    event.error = fmt::format(
        "the model's output at position {} holds NaN or infinity, or every token is banned; its weights are probably "
        "damaged, so download or convert it again",
        length(sequence) - 1);
    sequence.computed = 0;  // the cache may hold NaN too
  } else if (length(sequence) == sequence.wanted_end) {
    event.finish = Finish::length;  // it asked for no tokens
  } else {
    event.token = token;
    sequence.tokens.push_back(token);
    if (std::ranges::find(sequence.end_tokens, token) != sequence.end_tokens.end()) {
      event.finish = Finish::end_token;
    } else if (length(sequence) == reply_end(sequence)) {
      event.finish = length(sequence) == sequence.wanted_end ? Finish::length : Finish::context_full;
    }
  }
  if (event.finish) stop(sequence);
  return event;
}

Scheduler::Sequence& Scheduler::find(SequenceId id) {
  const auto found = sequences_.find(id);
  require(found != sequences_.end(), "sequence {} is not open", id);
  return found->second;
}

// The last token of a reply is never computed, so it needs no room in the context.
int Scheduler::reply_end(const Sequence& sequence) const {
  return static_cast<int>(std::min<int64_t>(sequence.wanted_end, limits_.context + 1));
}

void Scheduler::admit() {
  while (!waiting_.empty() && !free_seats_.empty() && reserve(*waiting_.front())) {
    Sequence& sequence = *waiting_.front();
    waiting_.pop_front();
    running_.push_back(&sequence);
    sequence.state = State::running;
    sequence.seat = free_seats_.back();
    free_seats_.pop_back();
  }
}

// Takes the pages for a whole request, if need be from the sequences that are not running, the longest unused first.
bool Scheduler::reserve(Sequence& sequence) {
  const auto pages = static_cast<size_t>(pages_for(std::max(length(sequence), reply_end(sequence) - 1)));
  size_t unreserved = pool_.size();
  for (const Sequence* running : running_) unreserved -= running->pages.size();
  if (pages > unreserved) return false;

  if (pages > sequence.pages.size() + pool_.available()) {
    std::vector<Sequence*> holders;
    for (auto& [id, other] : sequences_) {
      if (other.state != State::running && &other != &sequence && !other.pages.empty()) holders.push_back(&other);
    }
    std::ranges::sort(holders, {}, [](const Sequence* other) { return std::pair(other->state, other->turn); });
    for (auto other = holders.begin(); pages > sequence.pages.size() + pool_.available(); ++other) {
      keep_cache(**other, 0);
      (*other)->prompt_end = length(**other);
    }
  }
  pool_.resize(sequence.pages, pages);
  return true;
}

void Scheduler::add_to_step(Sequence& sequence, int tokens, Step& step) {
  SequenceInput input{.position = sequence.computed, .pages = sequence.pages};
  if (sequence.computed < length(sequence)) {
    input.tokens = std::span(sequence.tokens).subspan(sequence.computed, tokens);
  } else {
    input.previous_output = sequence.last_output;
  }
  sequence.computed += tokens;
  if (sequence.computed >= length(sequence)) {
    input.outputs = 1;
    input.sampling = device_settings(sequence.sampling, sequence.computed);
    if (!sequence.sampling.logit_bias.empty()) input.bias = sequence.seat;
    if (sequence.last_output < 0) step.starting.push_back({sequence.id, sequence.turn});
    sequence.last_output = static_cast<int>(step.tickets.size());
    step.tickets.push_back({sequence.id, sequence.turn});
  }
  step.input.sequences.push_back(input);
}

// A step that was queued early may yet write to the pages given back here. It does so before their next holder can.
void Scheduler::stop(Sequence& sequence) {
  keep_cache(sequence, std::min(sequence.computed, length(sequence) - 1));
  std::erase(running_, &sequence);
  free_seats_.push_back(sequence.seat);
  sequence.state = State::idle;
}

void Scheduler::keep_cache(Sequence& sequence, int tokens) {
  sequence.computed = tokens;
  pool_.resize(sequence.pages, static_cast<size_t>(pages_for(tokens)));
}

}  // namespace wayra
