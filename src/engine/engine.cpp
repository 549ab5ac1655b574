#include "engine/engine.h"

#include <utility>

#include "engine/memory_plan.h"

namespace wayra {

Engine::Engine(const Model& model, Device& device, const EngineOptions& options)
    : vocabulary_(model.info().vocabulary),
      asynchronous_(device.info().asynchronous),
      runner_(model, device, runner_options(model.info(), options, device.info().prefill_chunk)),
      scheduler_(
          {.context = options.context,
           .pages = runner_.options().pages,
           .max_sequences = options.max_sequences,
           .max_tokens = runner_.max_tokens(),
           .share_prefixes = options.share_prefixes,
           .deterministic = options.deterministic,
           .rolling = {widest_window(model.info()), runner_.options().window_pages, runner_.options().state_slots}}),
      picker_(vocabulary_) {
  runner_.prepare();
  if (options.speculation.enabled()) speculator_.emplace(options.speculation, runner_, vocabulary_, device);
}

int Engine::submit(SequenceId id, Request request) {
  request.validate(vocabulary_, runner_.options().context);
  return scheduler_.submit(id, std::move(request));
}

std::span<const Event> Engine::step() {
  events_.clear();
  if (!in_flight_) {
    step_start_ = std::chrono::steady_clock::now();
    in_flight_ = launch();
  }
  if (!in_flight_) return events_;
  // The device goes straight on to the next step, reading the ids that it has just sampled, while the host reads them.
  const bool ahead =
      asynchronous_ && !in_flight_->needs_host && !(speculator_ && speculator_->wants_tokens(scheduler_));
  std::optional<Launched> next = ahead ? launch() : std::nullopt;
  collect(*in_flight_);
  // Failing that, it at least works while the caller handles the events.
  in_flight_ = asynchronous_ && !next ? launch() : std::move(next);
  return events_;
}

std::optional<Engine::Launched> Engine::launch() {
  if (!scheduler_.schedule(next_)) return std::nullopt;
  if (speculator_) speculator_->extend(scheduler_, next_);
  Launched launched{.phase = next_.input.phase};
  launched.awaited.reserve(next_.tickets.size());
  int outputs = 0;
  for (size_t index = 0; index < next_.tickets.size(); ++index) {
    SequenceInput& input = next_.input.sequences[index];
    if (input.outputs == 0) continue;
    const Scheduler::Ticket& ticket = next_.tickets[index];
    const Scheduler::Sequence& sequence = scheduler_.sequence(ticket.sequence);
    if (ticket.first_output) start_output(sequence);
    input.wants_logits = sequence.request.top_logprobs.has_value();
    if (sequence.request.constraint) input.mask = launched.masks++;
    const std::span<const int32_t> draft = input.tokens.last(input.outputs - 1);
    launched.awaited.push_back({.ticket = ticket,
                                .first_output = outputs,
                                .sampled = input.sampling.has_value(),
                                .greedy = input.sampling && input.sampling->top_k == 1,
                                .draft = {draft.begin(), draft.end()},
                                .mask_row = input.mask});
    launched.drafted += input.outputs - 1;
    launched.needs_host |= !input.sampling || sequence.request.constraint || !draft.empty();
    outputs += input.outputs;
  }
  launched.result = runner_.run(next_.input);
  ++counts_.steps;
  counts_.sequences += std::ssize(next_.tickets);
  return launched;
}

void Engine::start_output(const Scheduler::Sequence& sequence) {
  const std::vector<LogitBias>& biases = sequence.request.sampling.logit_bias;
  if (biases.empty()) return;
  std::vector<float> bias(static_cast<size_t>(vocabulary_));
  add_logit_bias(bias, biases);
  runner_.set_bias(sequence.seat, bias);
}

// The device runs the model meanwhile. This is not part of `launch`, since a large upload may wait for the device, and
// would hold back the events of the step before.
void Engine::apply_masks(Launched& launched) {
  const size_t words = mask_words(vocabulary_);
  masks_.assign(launched.masks * words, 0);
  for (Awaited& awaited : launched.awaited) {
    const Scheduler::Sequence* sequence = awaited.mask_row ? scheduler_.holder(awaited.ticket) : nullptr;
    if (sequence == nullptr) continue;
    const auto mask = std::span(masks_).subspan(*awaited.mask_row * words, words);
    try {
      sequence->request.constraint->fill_mask(mask);
      awaited.mask = mask;
    } catch (const std::exception&) {
      awaited.sampled = false;  // the picker asks again, and reports the error
    }
  }
  runner_.apply_masks(launched.result, masks_);
}

void Engine::collect(Launched& launched) {
  apply_masks(launched);
  launched.result.wait();
  for (const Awaited& awaited : launched.awaited) {
    if (const Scheduler::Sequence* sequence = scheduler_.holder(awaited.ticket)) collect(launched, awaited, *sequence);
  }
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> elapsed = now - std::exchange(step_start_, now);
  if (speculator_ && launched.phase == Phase::decode) {
    speculator_->record_time(static_cast<int>(launched.awaited.size()), launched.drafted, elapsed.count());
  }
}

// Each position is sampled just as it would be alone, and the next counts only if the draft foresaw that token.
void Engine::collect(Launched& launched, const Awaited& awaited, const Scheduler::Sequence& sequence) {
  const auto drafted = static_cast<int>(awaited.draft.size());
  for (int index = 0;; ++index) {
    const int row = awaited.first_output + index;
    TokenPicker::Output output{.logits = [&] { return runner_.logits(launched.result, row); }};
    if (index == 0) output.mask = awaited.mask;
    // Drafted positions are sampled with no mask. Only the likeliest token, if allowed, is the same as with one.
    const bool usable = index == 0 || !awaited.mask_row || awaited.greedy;
    if (awaited.sampled && usable) output.sampled = launched.result.token(row);
    Event& event = events_.emplace_back(picker_.pick(sequence.request, sequence.tokens, output));
    event.sequence = sequence.id;
    event.drafted = index == 0 ? drafted : 0;
    event.foreseen = index < drafted && event.token == awaited.draft[index];
    scheduler_.accept(event);
    if (event.finish) return;
    if (event.foreseen) continue;
    if (speculator_ && drafted > 0) speculator_->record_verdict(sequence, drafted, index);
    return;
  }
}

}  // namespace wayra
