#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/sampler.h"

namespace wayra {

// A sequence serves one request at a time, and keeps its cache from one to the next.
using SequenceId = int64_t;

struct Request {
  std::vector<int32_t> prompt;  // in full, whatever the sequence has seen before
  int max_tokens = -1;          // below 0: until the context is full
  std::vector<int32_t> end_tokens;
  SamplingOptions sampling;
};

enum class Finish : uint8_t {
  end_token,     // the event's token is one of the request's `end_tokens`
  length,        // `max_tokens` were generated
  context_full,  // the context has no room for the event's token
  failed,
};

// A generated token, the end of a request, or both.
struct Event {
  SequenceId sequence = 0;
  std::optional<int32_t> token;
  std::optional<Finish> finish;
  std::string error;  // why it failed
};

}  // namespace wayra
