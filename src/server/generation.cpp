#include "server/generation.h"

#include <algorithm>
#include <random>

#include "engine/grammar_constraint.h"

namespace wayra::server {
namespace {

// How long a client that has left can go unnoticed.
constexpr std::chrono::milliseconds kPollInterval{50};

std::shared_ptr<Constraint> constraint_of(const std::string& grammar, const Job& job, const ServedModel& model) {
  if (grammar.empty()) return nullptr;
  try {
    return grammar_constraint(model.grammars.compile(grammar));
  } catch (const Error& error) {
    if (job.constrained_by) job.constrained_by.refuse(fmt::format("cannot be used: {}", error.what()));
    throw ApiError(Status::bad_request, fmt::format("'tools' cannot be used: {}", error.what()), "tools");
  }
}

std::vector<Request> requests_of(const Job& job, const ServedModel& model) {
  if (job.prompts.size() * job.choices_per_prompt > kMaxChoices) {
    throw ApiError(Status::bad_request, fmt::format("'n' times the prompts must be at most {}", kMaxChoices), "n");
  }
  const std::string grammar = job.schema != nullptr ? job.grammar_of_schema() : job.grammar;
  std::vector<Request> requests;
  for (const std::vector<TokenId>& prompt : job.prompts) {
    // The service checks too, but only once the prompt has been copied for each choice.
    if (std::ssize(prompt) > model.context()) throw PromptTooLong(std::ssize(prompt), model.context());
    for (int choice = 0; choice < job.choices_per_prompt; ++choice) {
      Request& request = requests.emplace_back(job.request);
      request.prompt = prompt;
      request.sampling.seed += choice;
      request.constraint = constraint_of(grammar, job, model);
      if (job.ignore_eos) request.sampling.ban(request.end_tokens);
    }
  }
  return requests;
}

Ending ending_of(Finish finish) {
  if (finish == Finish::length) return Ending::length;
  return finish == Finish::context_full ? Ending::context_full : Ending::natural;
}

void add_deltas(std::vector<ReplyDelta> deltas, Choice& choice, Update& update) {
  using Kind = ReplyDelta::Kind;
  for (ReplyDelta& delta : deltas) {
    const Part::Kind kind = delta.kind == Kind::reasoning ? Part::Kind::reasoning
                            : delta.kind == Kind::content ? Part::Kind::content
                                                          : Part::Kind::call;
    const bool opens = delta.kind == Kind::call || choice.parts.empty() || choice.parts.back().kind != kind;
    if (opens) choice.parts.push_back({.kind = kind, .id = random_id()});
    Part& part = choice.parts.back();
    if (delta.kind == Kind::call) {
      part.function = std::exchange(delta.text, "");
      part.call_index = choice.calls++;
    }
    part.text += delta.text;
    update.deltas.push_back({choice.parts.size() - 1, opens, std::move(delta.text)});
  }
}

}  // namespace

std::string random_id() {
  constexpr std::string_view kDigits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  thread_local std::mt19937_64 generator(uint64_t{std::random_device()()} << 32 | std::random_device()());
  std::string id(9, '0');
  for (char& digit : id) digit = kDigits[generator() % kDigits.size()];
  return id;
}

std::string Choice::text_of(Part::Kind kind) const {
  std::string text;
  for (const Part& part : parts) {
    if (part.kind == kind) text += part.text;
  }
  return text;
}

std::string Update::text_of(Part::Kind kind) const {
  std::string text;
  for (const Delta& delta : deltas) {
    if (choice.parts[delta.part].kind == kind) text += delta.text;
  }
  return text;
}

Generation::Generation(ServedModel& model, const Job& job)
    : model_(model), choices_per_prompt_(job.choices_per_prompt), reasoning_limit_(job.reasoning_limit) {
  for (Stream& stream : model.service->submit(requests_of(job, model))) {
    readers_.push_back({std::move(stream), ReplyText(job.stops), ReplyParser(job.syntax)});
  }
  unfinished_ = readers_.size();
  choices_.resize(unfinished_);
}

void Generation::poll(const std::function<void(const Update&)>& report) {
  // Choices move in step, so it waits for the first alone.
  std::chrono::milliseconds timeout = kPollInterval;
  for (size_t index = 0; index < readers_.size(); ++index) {
    Choice& choice = choices_[index];
    if (choice.ending) continue;
    for (Event& event : readers_[index].stream.read(std::exchange(timeout, {}))) {
      if (!choice.ending) report(take(index, std::move(event)));
    }
  }
}

Update Generation::take(size_t index, Event event) {
  if (event.finish == Finish::failed) {
    const bool serving = model_.service->health().state == Health::State::ok;
    throw ApiError(serving ? Status::failed : Status::unavailable, event.error);
  }
  Reader& reader = readers_[index];
  Choice& choice = choices_[index];
  Update update{.index = index, .choice = choice, .is_first = !std::exchange(reader.started, true)};
  // The stream has counted tokens that lie ahead, maybe past a stop string.
  const int generated = choice.usage.generated_tokens + (event.token ? 1 : 0);
  choice.usage = reader.stream.usage();
  choice.usage.generated_tokens = generated;

  if (event.token) time_token(reader);
  if (event.token && event.finish != Finish::end_token) {
    update.tokens = {&choice.tokens.emplace_back(GeneratedToken{*event.token, std::move(event.logprobs)}), 1};
    const std::string_view bytes = model_.tokenizer.bytes(*event.token);
    if (!model_.tokenizer.is_control(*event.token) || model_.defaults.show_control ||
        reader.parser.reads_control(bytes)) {
      add_deltas(reader.parser.push(reader.text.push(bytes)), choice, update);
    }
    if (!choice.parts.empty() && choice.parts.back().kind == Part::Kind::reasoning) ++choice.reasoning_tokens;
  }
  if (event.finish || reader.text.stop() || choice.reasoning_tokens > reasoning_limit_.value_or(Field::kMaxInt)) {
    reader.stream.cancel();
    add_deltas(reader.parser.push(reader.text.finish()), choice, update);
    add_deltas(reader.parser.finish(), choice, update);
    choice.ending = reader.text.stop() ? Ending::stop_string : ending_of(event.finish.value_or(Finish::length));
    choice.stop_string = reader.text.stop().value_or("");
    --unfinished_;
  }
  return update;
}

void Generation::time_token(Reader& reader) {
  const Clock::time_point now = Clock::now();
  Histogram& histogram = reader.last_token ? model_.latencies.between_tokens : model_.latencies.first_token;
  histogram.add(std::chrono::duration<double>(now - reader.last_token.value_or(start_)).count());
  reader.last_token = now;
}

Usage Generation::usage() const {
  Usage total;
  for (size_t index = 0; index < choices_.size(); ++index) {
    const Usage& usage = choices_[index].usage;
    if (index % choices_per_prompt_ == 0) {
      total.prompt_tokens += usage.prompt_tokens;
      total.cached_tokens += usage.cached_tokens;
    }
    total.generated_tokens += usage.generated_tokens;
    total.drafted_tokens += usage.drafted_tokens;
    total.accepted_draft_tokens += usage.accepted_draft_tokens;
    total.prompt_seconds = std::max(total.prompt_seconds, usage.prompt_seconds);
    total.generation_seconds = std::max(total.generation_seconds, usage.generation_seconds);
  }
  return total;
}

}  // namespace wayra::server
