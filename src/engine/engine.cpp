#include "engine/engine.h"

#include <algorithm>

#include "base/error.h"

namespace wayra {

int fitting_context(const ModelInfo& model, const DeviceInfo& device, const CacheTypes& types) {
  // For activations, executables and whatever else uses the device.
  const size_t margin = std::min(size_t{1} << 30, device.free_bytes / 2);
  const size_t pages = std::max<size_t>((device.free_bytes - margin) / page_bytes(model, types), 1);
  return static_cast<int>(std::min({static_cast<int64_t>(pages) * kPageTokens, model.trained_context,  //
                                    int64_t{kMaxCacheTokens}}));
}

Engine::Engine(const Model& model, Device& device, const RunnerOptions& options)
    : vocabulary_(model.info().vocabulary),
      asynchronous_(device.info().asynchronous),
      runner_(model, device, options),
      scheduler_({.context = options.context,
                  .pages = runner_.options().pages,
                  .max_sequences = options.max_sequences,
                  .max_tokens = runner_.max_tokens()}) {}

int Engine::submit(SequenceId id, Request request) {
  for (const int32_t token : request.prompt) {
    require(token >= 0 && token < vocabulary_, "the prompt holds token {}, but the model's vocabulary has {} tokens",
            token, vocabulary_);
  }
  request.sampling.validate(vocabulary_);
  return scheduler_.submit(id, std::move(request));
}

std::span<const Event> Engine::step() {
  events_.clear();
  if (!in_flight_) in_flight_ = launch();
  if (!in_flight_) return events_;
  // The device goes straight on to the next step, reading the ids that it has just sampled, while the host reads them.
  std::optional<Launched> next = asynchronous_ && !in_flight_->samples_on_host ? launch() : std::nullopt;
  collect(*in_flight_);
  in_flight_ = std::move(next);
  return events_;
}

std::optional<Engine::Launched> Engine::launch() {
  if (!scheduler_.schedule(next_)) return std::nullopt;
  for (const Scheduler::Ticket& ticket : next_.starting) load_bias(*scheduler_.holder(ticket));
  const auto on_host = [](const SequenceInput& input) { return input.outputs > 0 && !input.sampling; };
  return Launched{next_.tickets, runner_.run(next_.input), std::ranges::any_of(next_.input.sequences, on_host)};
}

void Engine::load_bias(const Scheduler::Sequence& sequence) {
  if (sequence.sampling.logit_bias.empty()) return;
  std::vector<float> bias(static_cast<size_t>(vocabulary_));
  add_logit_bias(bias, sequence.sampling.logit_bias);
  runner_.set_bias(sequence.seat, bias);
}

void Engine::collect(Launched& launched) {
  launched.result.wait();
  for (int output = 0; output < std::ssize(launched.tickets); ++output) {
    const Scheduler::Sequence* sequence = scheduler_.holder(launched.tickets[output]);
    if (sequence == nullptr) continue;
    const int32_t token = device_settings(sequence->sampling, 0)
                              ? launched.result.token(output)
                              : sampler_.sample(launched.result.logits(output), sequence->sampling, sequence->tokens);
    events_.push_back(scheduler_.accept(sequence->id, token));
  }
}

}  // namespace wayra
