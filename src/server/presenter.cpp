#include "server/presenter.h"

#include <algorithm>
#include <limits>

namespace wayra::server {
namespace {

// A body that is not streamed is built in memory, where each takes most of a kilobyte.
constexpr size_t kMaxHeldLogprobs = size_t{1} << 20;

void stream(Generation& generation, Presenter& presenter, const Send& send, const std::function<bool()>& client_left) {
  std::string text;
  try {
    while (!generation.done()) {
      generation.poll([&](const Update& update) { text += presenter.update(generation, update); });
      if (text.empty() ? client_left() : !send(text)) return;
      text.clear();
    }
  } catch (const std::exception&) {
    send(text + presenter.failure(ApiError::current()));
  }
}

Json logprob_of(TokenId token, float logprob, const Tokenizer& tokenizer) {
  const std::string_view text = tokenizer.bytes(token);
  // JSON has no infinity.
  const float finite = std::max(logprob, std::numeric_limits<float>::lowest());
  return {{"id", token}, {"token", text}, {"bytes", bytes_of(text)}, {"logprob", finite}};
}

void add_phase(Json& timings, const std::string& phase, int tokens, int timed_tokens, double seconds) {
  const bool timed = timed_tokens > 0 && seconds > 0;
  timings[phase + "_n"] = tokens;
  timings[phase + "_ms"] = seconds * 1000;
  timings[phase + "_per_token_ms"] = timed ? seconds * 1000 / timed_tokens : 0;
  timings[phase + "_per_second"] = timed ? timed_tokens / seconds : 0;
}

}  // namespace

HttpResponse respond(const Call& call, const Job& job, const std::shared_ptr<Presenter>& presenter) {
  const auto generation = std::make_shared<Generation>(call.model, job);
  if (job.stream) {
    return {.content_type = presenter->stream_type(),
            .stream = [generation, presenter,
                       left = call.client_left](const Send& send) { stream(*generation, *presenter, send, left); },
            // The second keeps nginx from holding the events back.
            .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}};
  }
  const size_t logprobs_per_token = job.request.top_logprobs.value_or(-1) + 1;
  size_t logprobs = 0;
  while (!generation->done()) {
    require(!call.client_left(), "the client closed its connection");
    generation->poll([&](const Update&) { logprobs += logprobs_per_token; });
    require(logprobs <= kMaxHeldLogprobs, "the reply has more than {} log probabilities; ask for fewer, or stream it",
            kMaxHeldLogprobs);
  }
  return json_response(presenter->whole(*generation));
}

void require_one_choice(const Job& job) {
  if (job.choices_per_prompt > 1) throw ApiError(Status::bad_request, "'n' must be 1 on this endpoint", "n");
}

Json timings_of(const Usage& usage) {
  Json timings = {{"cache_n", usage.cached_tokens}};
  const int computed = usage.prompt_tokens - usage.cached_tokens;
  add_phase(timings, "prompt", computed, computed, usage.prompt_seconds);
  // The first token comes with the prompt.
  add_phase(timings, "predicted", usage.generated_tokens, usage.generated_tokens - 1, usage.generation_seconds);
  if (usage.drafted_tokens > 0) {
    timings["draft_n"] = usage.drafted_tokens;
    timings["draft_n_accepted"] = usage.accepted_draft_tokens;
  }
  return timings;
}

Json logprobs_of(std::span<const GeneratedToken> tokens, const Tokenizer& tokenizer) {
  Json entries = Json::array();
  for (const GeneratedToken& token : tokens) {
    if (!token.logprobs) continue;
    entries.push_back(logprob_of(token.id, token.logprobs->chosen, tokenizer));
    Json& top = entries.back()["top_logprobs"] = Json::array();
    for (const auto& [other, logprob] : token.logprobs->top) top.push_back(logprob_of(other, logprob, tokenizer));
  }
  return entries;
}

Json bytes_of(std::string_view text) {
  Json bytes = Json::array();
  for (const char byte : text) bytes.push_back(byte & 0xff);
  return bytes;
}

}  // namespace wayra::server
