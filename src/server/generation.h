#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/job.h"
#include "text/reply_text.h"

namespace wayra::server {

// Nine letters and digits, which is what Mistral's templates demand of a call's id.
std::string random_id();

// A stretch of a reply.
struct Part {
  enum class Kind : uint8_t { reasoning, content, call };

  Kind kind;
  std::string text;  // of a call, its arguments
  std::string id;
  std::string function;
  int call_index = 0;
};

struct GeneratedToken {
  TokenId id;
  std::optional<Logprobs> logprobs;
};

enum class Ending : uint8_t { natural, stop_string, length, context_full };

// One reply, as far as it has come.
struct Choice {
  std::vector<Part> parts;
  std::vector<GeneratedToken> tokens;  // less the one that ended it
  Usage usage;
  int calls = 0;
  int reasoning_tokens = 0;
  std::optional<Ending> ending;
  std::string stop_string;

  std::string text_of(Part::Kind kind) const;
  bool is_cut_off() const { return ending == Ending::length || ending == Ending::context_full; }
};

// What one token added to a choice.
struct Update {
  struct Delta {
    size_t part;
    bool opens;  // the part is new, and the one before it is whole
    std::string text;
  };

  size_t index;
  const Choice& choice;
  std::vector<Delta> deltas;
  std::span<const GeneratedToken> tokens;  // one or none
  bool is_first = false;

  std::string text_of(Part::Kind kind) const;
};

// The replies to one job. Dropping it cancels those that have not ended.
class Generation {
 public:
  // Submits the job, and keeps no reference to it. Throws if it is refused.
  Generation(ServedModel& model, const Job& job);

  // Reports what has come, waiting briefly if nothing has. Throws an ApiError if the engine fails a reply.
  void poll(const std::function<void(const Update&)>& report);

  bool done() const { return unfinished_ == 0; }
  const std::vector<Choice>& choices() const { return choices_; }
  Usage usage() const;  // of them all, with each prompt counted once

 private:
  using Clock = std::chrono::steady_clock;

  struct Reader {
    Stream stream;
    ReplyText text;
    ReplyParser parser;
    std::optional<Clock::time_point> last_token;
    bool started = false;
  };

  Update take(size_t index, Event event);
  void time_token(Reader& reader);

  ServedModel& model_;
  size_t choices_per_prompt_;
  std::optional<int> reasoning_limit_;
  Clock::time_point start_ = Clock::now();
  std::vector<Reader> readers_;
  std::vector<Choice> choices_;
  size_t unfinished_ = 0;
};

}  // namespace wayra::server
