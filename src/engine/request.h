#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "engine/constraint.h"
#include "engine/sampler.h"

namespace wayra {

// A sequence serves one request at a time, and keeps its cache from one to the next.
using SequenceId = int64_t;

inline constexpr int kMaxTopLogprobs = 128;

struct Request {
  std::vector<int32_t> prompt;  // in full, whatever the sequence has seen before
  int max_tokens = -1;          // below 0: until the context is full
  std::vector<int32_t> end_tokens;
  SamplingOptions sampling;
  std::optional<int> top_logprobs;         // asks for Event::logprobs, with 0 to kMaxTopLogprobs alternatives
  std::shared_ptr<Constraint> constraint;  // this request's alone
  bool reuse_cache = true;                 // false computes the whole prompt
  // For a windowed or recurrent model: false keeps no place to go back to but the request's start and its end.
  bool snapshots = true;

  // Throws PromptTooLong, or an Error that names what else is wrong.
  void validate(int64_t vocabulary, int context) const;
};

class PromptTooLong : public Error {
 public:
  PromptTooLong(int64_t prompt_size, int context_size)
      : Error(fmt::format(
            "the prompt has {} tokens but the context holds {}; shorten the prompt or raise the context size (-c)",
            prompt_size, context_size)),
        prompt_tokens(prompt_size),
        context(context_size) {}

  int64_t prompt_tokens;
  int context;
};

enum class Finish : uint8_t {
  end_token,     // the event's token is one of the request's `end_tokens`
  length,        // `max_tokens` were generated
  context_full,  // the context has no room for the event's token
  complete,      // the constraint is finished; the event's token is the last of the text
  failed,
};

// A generated token, the end of a request, or both.
struct Event {
  SequenceId sequence = 0;
  std::optional<int32_t> token;
  std::optional<Finish> finish;
  std::string error;  // why it failed
  std::optional<Logprobs> logprobs;
  int drafted = 0;        // tokens guessed for this step; counted in a sequence's first event of the step
  bool foreseen = false;  // the token was among them
};

}  // namespace wayra
