#pragma once

#include <ctime>
#include <memory>
#include <string>

#include "server/generation.h"

namespace wayra::server {

// Puts the replies to one job into a dialect's words.
class Presenter {
 public:
  explicit Presenter(const ServedModel& served) : model(served) {}
  Presenter(const Presenter&) = delete;
  Presenter& operator=(const Presenter&) = delete;
  virtual ~Presenter() = default;

  // The body of a response that is not streamed.
  virtual Json whole(const Generation& generation) = 0;

  // What to send of a stream. After the last update, `generation` is done.
  virtual std::string update(const Generation& generation, const Update& update) = 0;
  virtual std::string failure(const ApiError& error) { return data_event(openai_error(error)); }
  virtual const char* stream_type() const { return "text/event-stream"; }

 protected:
  const ServedModel& model;
  const std::string id = random_id() + random_id() + random_id();
  const std::time_t created = std::time(nullptr);
};

// Submits the job. Its replies are cancelled if the client leaves.
HttpResponse respond(const Call& call, const Job& job, const std::shared_ptr<Presenter>& presenter);

// For the dialects that have a place for only one reply.
void require_one_choice(const Job& job);

// Shapes that several dialects share.
Json timings_of(const Usage& usage);
Json logprobs_of(std::span<const GeneratedToken> tokens, const Tokenizer& tokenizer);
Json bytes_of(std::string_view text);

}  // namespace wayra::server
