#include "engine/request.h"

namespace wayra {

void Request::validate(int64_t vocabulary, int context) const {
  require(!prompt.empty(), "the prompt is empty");
  if (std::ssize(prompt) > context) throw PromptTooLong(std::ssize(prompt), context);
  for (const int32_t token : prompt) {
    require(token >= 0 && token < vocabulary, "the prompt holds token {}, but the model's vocabulary has {} tokens",
            token, vocabulary);
  }
  const int alternatives = top_logprobs.value_or(0);
  require(alternatives >= 0 && alternatives <= kMaxTopLogprobs, "top_logprobs must be from 0 to {}, not {}",
          kMaxTopLogprobs, alternatives);
  sampling.validate(vocabulary);
}

}  // namespace wayra
