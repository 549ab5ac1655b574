#include "engine/scheduler.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace wayra {
namespace {

// While others decode, a prompt step is cut to this part of a full one, since they wait for it.
constexpr int kBusyChunkDivisor = 4;

// At the end of a prompt. Chat templates begin a reply with tokens, such as an empty thought, that later turns lack.
constexpr int kRewrittenTokens = 16;

constexpr int kNever = std::numeric_limits<int>::max();

bool in_prompt(const Scheduler::Sequence& sequence) { return sequence.computed < sequence.prompt_end; }
bool takes_snapshots(const Scheduler::Sequence& sequence) {
  return sequence.request.snapshots && sequence.request.reuse_cache;
}
int shared_tokens(const Scheduler::Sequence& sequence) { return static_cast<int>(sequence.table.shared) * kPageTokens; }

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(options), rolling_(options.rolling, kPageTokens), cache_(static_cast<size_t>(options.pages)) {
  for (int seat = options.max_sequences - 1; seat >= 0; --seat) free_seats_.push_back(seat);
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
  const auto size = static_cast<int>(request.prompt.size());
  keep_cache(sequence, reusable_tokens(sequence, request));
  // A request that goes on from a token generated here computes it as if the reply had never paused.
  const bool resumes = !options_.deterministic && sequence.computed == size - 1 && sequence.prompt_end < size &&
                       size <= sequence.length() && sequence.tokens[size - 1] == request.prompt.back() &&
                       request.max_tokens != 0;
  sequence.prompt_end = resumes ? size - 1 : size;
  sequence.wanted_end =
      request.max_tokens < 0 ? std::numeric_limits<int64_t>::max() : int64_t{size} + request.max_tokens;
  sequence.tokens = std::move(request.prompt);
  sequence.request = std::move(request);
  sequence.branch = 0;
  sequence.progress = {.cached_tokens = sequence.computed};
  sequence.turn = next_number_++;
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
  rolling_.begin_step();
  for (Sequence* sequence : running_) publish(*sequence);
  for (Sequence* sequence : running_) adopt(*sequence);
  grow_or_preempt();
  admit();
  const bool can_prefill = std::ranges::any_of(running_, [](const Sequence* each) { return in_prompt(*each); });
  const bool can_decode = std::ranges::any_of(running_, [&](const Sequence* each) { return in_reply(*each); });
  if (!can_prefill && !can_decode) return false;
  last_phase_ = can_prefill && (!can_decode || last_phase_ == Phase::decode) ? Phase::prefill : Phase::decode;

  step.input.phase = last_phase_;
  step.input.sequences.clear();
  step.tickets.clear();
  if (last_phase_ == Phase::decode) {
    fill_decode(step);
  } else {
    fill_prefill(step, can_decode ? ceil_div(options_.max_tokens, kBusyChunkDivisor) : options_.max_tokens);
  }
  int output = 0;
  for (size_t index = 0; index < step.tickets.size(); ++index) {
    if (step.input.sequences[index].outputs > 0) find(step.tickets[index].sequence).last_output = output++;
  }
  return true;
}

int Scheduler::reserve_draft(SequenceId id, int tokens) {
  Sequence& sequence = find(id);
  const size_t held = sequence.table.pages.size();
  const auto room = static_cast<int>(held + cache_.available()) * kPageTokens;
  int end = std::min({sequence.computed + tokens, reply_end(sequence) - 1, room});
  if (options_.rolling.any()) end = std::min(end, round_up(sequence.computed, kPageTokens));  // for its snapshot
  if (rolling_.has_states()) {
    sequence.draft_slots = rolling_.lend_slots(end - sequence.computed);
    end = sequence.computed + static_cast<int>(sequence.draft_slots.size());
  }
  cache_.resize(sequence.table, std::max<size_t>(held, pages_for(end)));
  return end - sequence.computed;
}

const Scheduler::Sequence* Scheduler::holder(const Ticket& ticket) const {
  const auto found = sequences_.find(ticket.sequence);
  if (found == sequences_.end()) return nullptr;
  const Sequence& sequence = found->second;
  return sequence.state == State::running && sequence.turn == ticket.turn ? &sequence : nullptr;
}

void Scheduler::accept(Event& event) {
  Sequence& sequence = find(event.sequence);
  const std::vector<int32_t>& end_tokens = sequence.request.end_tokens;
  if (!event.token) {
    sequence.computed = 0;  // it failed, and its cache may hold NaN
  } else if (sequence.length() == sequence.wanted_end) {
    event = {.sequence = sequence.id, .finish = Finish::length};  // it asked for no tokens
  } else {
    sequence.tokens.push_back(*event.token);
    sequence.computed += event.foreseen ? 1 : 0;
    if (event.foreseen && rolling_.has_states()) {
      rolling_.move_to_slot(sequence.rolling, sequence.draft_slots.front());
      sequence.draft_slots.erase(sequence.draft_slots.begin());
    }
    if (std::ranges::find(end_tokens, *event.token) != end_tokens.end()) {
      event.finish = Finish::end_token;
    } else if (!event.finish && sequence.length() == reply_end(sequence)) {
      event.finish = sequence.length() == sequence.wanted_end ? Finish::length : Finish::context_full;
    }
  }
  if (event.finish) stop(sequence);
}

Scheduler::Sequence& Scheduler::find(SequenceId id) {
  const auto found = sequences_.find(id);
  require(found != sequences_.end(), "sequence {} is not open", id);
  return found->second;
}

// The last token of a reply is never computed, so it needs no room in the context.
int Scheduler::reply_end(const Sequence& sequence) const {
  return static_cast<int>(std::min<int64_t>(sequence.wanted_end, options_.context + 1));
}

bool Scheduler::in_reply(const Sequence& sequence) const {
  return !in_prompt(sequence) && sequence.computed + 1 < reply_end(sequence);
}

int Scheduler::reusable_tokens(const Sequence& sequence, const Request& request) const {
  if (!request.reuse_cache) return 0;
  const auto common = std::ranges::mismatch(request.prompt, sequence.tokens).in1 - request.prompt.begin();
  const auto last = std::ssize(request.prompt) - 1;  // it has to give logits
  const int usable = options_.deterministic ? std::min(sequence.computed, sequence.prompt_end) : sequence.computed;
  return std::min(usable, static_cast<int>(std::min(common, last)));
}

// A request starts once there are pages for the tokens it has, and one to spare for each running request that may grow.
void Scheduler::admit() {
  while (!waiting_.empty() && !free_seats_.empty()) {
    Sequence& sequence = *waiting_.front();
    if (options_.rolling.any()) keep_cache(sequence, sequence.computed);  // its snapshot may have been evicted since
    adopt(sequence);
    const auto pages = static_cast<size_t>(pages_for(sequence.length()));
    const auto spare = std::ranges::count_if(running_, [&](const Sequence* other) {
      return pages_for(reply_end(*other) - 1) > std::ssize(other->table.pages);
    });
    if (!make_room(sequence, pages + static_cast<size_t>(spare))) return;
    cache_.resize(sequence.table, pages);
    waiting_.pop_front();
    running_.push_back(&sequence);
    sequence.state = State::running;
    sequence.last_output = -1;
    sequence.seat = free_seats_.back();
    free_seats_.pop_back();
    if (options_.rolling.any()) resume(sequence);
  }
}

// Whether the sequence can have that many pages, if need be from those that are not running, the longest idle first.
bool Scheduler::make_room(const Sequence& sequence, size_t pages) {
  const auto fits = [&] { return pages <= sequence.table.pages.size() + cache_.available(); };
  if (fits()) return true;
  std::vector<Sequence*> holders;
  for (auto& [id, other] : sequences_) {
    if (other.state != State::running && &other != &sequence && !other.table.pages.empty()) holders.push_back(&other);
  }
  std::ranges::sort(holders, {}, [](const Sequence* other) { return std::pair(other->state, other->turn); });
  for (auto other = holders.begin(); other != holders.end() && !fits(); ++other) {
    keep_cache(**other, 0);
    if (!(*other)->progress.first_step) (*other)->progress.cached_tokens = 0;
  }
  return fits();
}

// The oldest request always gets its page, since the cache holds a full context.
void Scheduler::grow_or_preempt() {
  for (size_t index = 0; index < running_.size();) {
    Sequence& sequence = *running_[index];
    const size_t held = sequence.table.pages.size();
    const size_t pages = in_reply(sequence) ? std::max<size_t>(held, pages_for(sequence.computed + 1)) : held;
    if (make_room(sequence, pages)) {
      cache_.resize(sequence.table, pages);
      ++index;
      continue;
    }
    Sequence& youngest = *running_.back();
    stop(youngest);
    keep_cache(youngest, std::min(youngest.computed, youngest.length() - 1));
    youngest.state = State::waiting;
    youngest.turn = next_number_++;  // a token that is on its way is dropped, and drawn again
    ++youngest.progress.preemptions;
    ++preemptions_;
    waiting_.push_front(&youngest);
  }
}

void Scheduler::fill_decode(Step& step) {
  int spare = std::min(kReplayRows, options_.max_tokens - static_cast<int>(running_.size()));
  for (Sequence* sequence : running_) {
    if (!in_reply(*sequence)) continue;
    const int replayed = std::clamp(sequence->length() - 1 - sequence->computed, 0, spare);
    spare -= std::max(add_to_step(*sequence, 1 + replayed, step) - 1, 0);
  }
}

// Prompts that end within the first half of the step go ahead, so a long one holds up no short one and is not starved.
void Scheduler::fill_prefill(Step& step, int room) {
  std::vector<const Sequence*> added;
  const int reserved = room / 2;
  for (const bool short_only : {true, false}) {
    for (Sequence* sequence : running_) {
      const int left = sequence->prompt_end - sequence->computed;
      if (left <= 0 || room == 0 || (short_only && left > room - reserved)) continue;
      const auto leads = [&](const Sequence* other) {
        if (other == sequence) return true;
        return options_.rolling.any() ? prepares_snapshot_for(*other, *sequence)
                                      : computes_next_page_of(*other, *sequence);
      };
      if (std::ranges::any_of(added, leads)) continue;
      const int tokens = add_to_step(*sequence, std::min(room, left), step);
      room -= tokens;
      if (tokens > 0) added.push_back(sequence);
    }
  }
}

// Returns how many of the tokens it took. The first sequence of a step always gets a slot, since there is one to spare.
int Scheduler::add_to_step(Sequence& sequence, int tokens, Step& step) {
  const SamplingOptions& sampling = sequence.request.sampling;
  SequenceInput input{.position = sequence.computed, .pages = sequence.table.pages};
  if (options_.rolling.any()) {
    input.state = sequence.rolling.slot;
    if (!rolling_.own_slot(sequence.rolling)) return 0;
    tokens = std::min(tokens, step_limit(sequence) - sequence.computed);
    rolling_.move_window(sequence.rolling, sequence.computed, sequence.computed + tokens);
    input.window_pages = sequence.rolling.pages;
    input.next_state = sequence.rolling.slot;
  }
  if (sequence.computed < sequence.length()) {
    input.tokens = std::span(sequence.tokens).subspan(sequence.computed, tokens);
  } else {
    input.previous_output = sequence.last_output;
  }
  sequence.computed += tokens;
  if (sequence.computed >= sequence.length()) {
    input.outputs = 1;
    input.sampling = device_settings(sampling, sequence.computed);
    input.seed = sampling.seed;
    if (!sampling.logit_bias.empty()) input.bias = sequence.seat;
  }
  if (!sequence.progress.first_step) sequence.progress.first_step = std::chrono::steady_clock::now();
  step.tickets.push_back({sequence.id, sequence.turn, input.outputs > 0 && sequence.last_output < 0});
  step.input.sequences.push_back(input);
  return tokens;
}

// A step that was queued early may yet write to the pages given back here. It does so before their next holder can.
void Scheduler::stop(Sequence& sequence) {
  publish(sequence);
  if (options_.rolling.any()) {
    // A state cannot give back the last token, which a step that was queued early has taken in.
    if (sequence.computed > 0)
      sequence.snapshots.add(rolling_.take_snapshot(sequence.rolling, sequence.computed), false);
    sequence.snapshots.publish(cache_, sequence.table, true);
    rolling_.release(sequence.rolling);
  }
  keep_cache(sequence, std::min(sequence.computed, sequence.length() - (options_.rolling.any() ? 0 : 1)));
  std::erase(running_, &sequence);
  free_seats_.push_back(sequence.seat);
  sequence.state = State::idle;
}

void Scheduler::keep_cache(Sequence& sequence, int tokens) {
  if (options_.rolling.any()) tokens = sequence.snapshots.rewind(tokens, sequence.table);
  // A shared page cannot be written on from its middle.
  sequence.computed = tokens < shared_tokens(sequence) ? tokens / kPageTokens * kPageTokens : tokens;
  cache_.resize(sequence.table, static_cast<size_t>(pages_for(sequence.computed)));
}

// If the sequence could share it. Its last token has to give logits, so is left out.
std::optional<PageContent> Scheduler::page_of(const Sequence& sequence, size_t index) const {
  const int first = static_cast<int>(index) * kPageTokens;
  if (!options_.share_prefixes || !sequence.request.reuse_cache || first + kPageTokens >= sequence.length()) {
    return std::nullopt;
  }
  const int prefilled = std::clamp(sequence.prompt_end - first, 0, kPageTokens);
  return PageContent{std::span(sequence.tokens).subspan(first, kPageTokens), options_.deterministic ? prefilled : 0};
}

// The first that it does not share yet.
std::optional<PageContent> Scheduler::next_page(const Sequence& sequence) const {
  return page_of(sequence, sequence.table.shared);
}

// If so, `sequence` need only wait a step and adopt it.
bool Scheduler::computes_next_page_of(const Sequence& leader, const Sequence& sequence) const {
  if (leader.table.last_shared() != sequence.table.last_shared()) return false;
  const std::optional<PageContent> theirs = next_page(leader);
  const std::optional<PageContent> ours = next_page(sequence);
  return theirs && ours && theirs->variant == ours->variant && std::ranges::equal(theirs->tokens, ours->tokens);
}

// The device works in order, so a page can be shared as soon as the step that fills it is queued.
void Scheduler::publish(Sequence& sequence) {
  while (shared_tokens(sequence) + kPageTokens <= sequence.computed) {
    const std::optional<PageContent> content = next_page(sequence);
    if (!content) break;
    cache_.publish(sequence.table, *content);
  }
  if (options_.rolling.any()) take_snapshots(sequence);
}

void Scheduler::adopt(Sequence& sequence) {
  if (options_.rolling.any()) return adopt_snapshot(sequence);
  for (auto content = next_page(sequence); content && cache_.adopt(sequence.table, *content);) {
    const int gained = std::max(0, shared_tokens(sequence) - sequence.computed);
    sequence.computed += gained;
    if (sequence.progress.preemptions == 0) sequence.progress.cached_tokens += gained;
    content = next_page(sequence);
  }
}

// The first place after `position` for a snapshot that lasts. Only those at the end of a page can be shared.
int Scheduler::next_snapshot(const Sequence& sequence, int position) const {
  if (!takes_snapshots(sequence)) return kNever;
  const int unit = options_.share_prefixes ? kPageTokens : 1;
  int next = kNever;
  for (const int wanted : {sequence.branch, sequence.prompt_end - kRewrittenTokens, sequence.prompt_end}) {
    if (wanted / unit * unit > position) next = std::min(next, wanted / unit * unit);
  }
  return next;
}

// A step leaves a recurrent state only for its end, so it has to end where a snapshot is due.
int Scheduler::step_limit(const Sequence& sequence) const {
  const int limit = rolling_.has_states() ? next_snapshot(sequence, sequence.computed) : kNever;
  return in_prompt(sequence) ? limit : std::min(limit, round_up(sequence.computed + 1, kPageTokens));
}

// If so, `sequence` need only wait and adopt it.
bool Scheduler::prepares_snapshot_for(const Sequence& leader, const Sequence& sequence) const {
  if (!next_page(leader) || !next_page(sequence)) return false;
  const int position = next_snapshot(leader, leader.reviewed);
  return position > sequence.computed && position < std::min(leader.length(), sequence.length()) &&
         std::equal(leader.tokens.begin(), leader.tokens.begin() + position, sequence.tokens.begin());
}

// Those that the sequence's last step has reached. Only then can it leave the pages behind its window.
void Scheduler::take_snapshots(Sequence& sequence) {
  const auto take = [&](int position, bool passing) {
    sequence.snapshots.add(rolling_.take_snapshot(sequence.rolling, position), passing);
  };
  const int computed = sequence.computed;
  for (int at = next_snapshot(sequence, sequence.reviewed); at <= computed; at = next_snapshot(sequence, at)) {
    take(at, false);
  }
  if (takes_snapshots(sequence) && computed > sequence.reviewed && computed % kPageTokens == 0) take(computed, true);
  sequence.reviewed = computed;
  sequence.snapshots.drop_passed(sequence.length());
  sequence.snapshots.publish(cache_, sequence.table, false);
  rolling_.move_window(sequence.rolling, computed, computed);
}

// Shared pages are of use only as far as the last one that has a snapshot.
void Scheduler::adopt_snapshot(Sequence& sequence) {
  std::shared_ptr<Snapshot> best;
  std::optional<int32_t> page = sequence.table.last_shared();
  for (size_t index = sequence.table.shared;; ++index) {
    const int position = static_cast<int>(index) * kPageTokens;
    if (page && position > sequence.computed) {
      sequence.branch = position;
      if (const auto& snapshot = cache_.snapshot_after(*page); snapshot && !snapshot->evicted()) best = snapshot;
    }
    const std::optional<PageContent> content = page_of(sequence, index);
    page = content ? cache_.find(page, *content) : std::nullopt;
    if (!page) break;
  }
  if (!best) return;
  while (shared_tokens(sequence) < best->position()) cache_.adopt(sequence.table, next_page(sequence).value());
  if (sequence.progress.preemptions == 0) sequence.progress.cached_tokens += best->position() - sequence.computed;
  sequence.computed = best->position();
  sequence.snapshots.add(best, false);
  if (sequence.state == State::running) resume(sequence);
}

void Scheduler::resume(Sequence& sequence) {
  sequence.snapshots.resume(rolling_, sequence.rolling);
  sequence.reviewed = sequence.computed;
  if (!sequence.progress.first_step) sequence.progress.cached_tokens = sequence.computed;
}

}  // namespace wayra
