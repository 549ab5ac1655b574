#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/endpoints.h"

namespace wayra::server {

inline constexpr int kMaxChoices = 128;

// A request for text, whichever dialect it came in.
struct Job {
  // With the server's defaults. Throws an ApiError if the model cannot generate.
  explicit Job(const ServedModel& model);

  // Reads the settings that the dialects spell alike, llama.cpp's included, and refuses those not implemented.
  void read_settings(const Field& fields);
  void read_stops(const Field& field);
  void read_limit(const Field& field);
  void read_logprobs(bool wanted, const Field& alternatives);  // any alternatives make them wanted
  void read_response_format(const Field& field);               // OpenAI's
  void ask_for_any_object(const Field& asked_by);
  void ask_for_schema(const Field& field);

  // Empty without a schema. Throws an ApiError that names the field if it cannot be enforced.
  std::string grammar_of_schema() const;

  std::vector<std::vector<TokenId>> prompts;
  int choices_per_prompt = 1;
  Request request;  // all but the prompt and the constraint
  std::vector<std::string> stops;
  bool ignore_eos = false;
  bool stream = false;
  std::optional<int> reasoning_limit;  // in tokens; the reply ends there

  // A grammar, or a schema that is still to become one.
  std::string grammar;
  const Json* schema = nullptr;
  Field constrained_by;

  std::shared_ptr<const ReplySyntax> syntax;

 private:
  void read_sampling(const Field& fields);
  void read_logit_bias(const Field& field);
  void constrain(const Field& field);

  const ServedModel& model_;
};

// An array of ids within the vocabulary.
std::vector<TokenId> read_tokens(const Field& field, const ServedModel& model);

// A raw text, an array of ids and raw texts that make one prompt, or an array of such prompts.
std::vector<std::vector<TokenId>> read_prompts(const Field& field, const ServedModel& model);

}  // namespace wayra::server
