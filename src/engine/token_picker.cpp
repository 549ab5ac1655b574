#include "engine/token_picker.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "engine/step_input.h"

namespace wayra {
namespace {

constexpr size_t kMaskBits = op::Mask::kBits;

}  // namespace

Event TokenPicker::pick(const Request& request, std::span<const int32_t> history, const Output& output) {
  Event event;
  try {
    const int32_t token =
        request.constraint ? constrained(request, history, output) : unconstrained(request, history, output);
    if (request.constraint && request.constraint->finished()) event.finish = Finish::complete;
    if (request.top_logprobs) event.logprobs = sampler_.logprobs(output.logits(), token, *request.top_logprobs);
    event.token = token;
  } catch (const std::exception& error) {
    return {.finish = Finish::failed, .error = error.what()};
  }
  return event;
}

int32_t TokenPicker::unconstrained(const Request& request, std::span<const int32_t> history, const Output& output) {
  // Sampling changes the logits, which logprobs read again.
  const auto logits = [&] { return request.top_logprobs ? copy_of(output.logits()) : output.logits(); };
  const int32_t token = output.sampled ? *output.sampled : sampler_.sample(logits(), request.sampling, history);
  require(token != kInvalidLogits,
          "the model's output at position {} holds NaN or infinity, or every token is banned; its weights are "
          "probably damaged, so download or convert it again",
          history.size() - 1);
  return token;
}

int32_t TokenPicker::constrained(const Request& request, std::span<const int32_t> history, const Output& output) {
  Constraint& constraint = *request.constraint;
  const auto accepts = [&](int32_t token) { return token != kInvalidLogits && constraint.accept(token); };
  if (output.sampled && accepts(*output.sampled)) return *output.sampled;
  std::span<const uint32_t> mask = output.mask;
  if (mask.empty()) {
    mask_.assign(mask_words(static_cast<int64_t>(vocabulary_)), 0);
    constraint.fill_mask(mask_);
    mask = mask_;
  }
  const int32_t token = sampler_.sample(masked(output.logits(), mask), request.sampling, history);
  if (accepts(token)) return token;
  unconstrained(request, history, {.logits = output.logits});  // throws if the logits are to blame
  fail("the grammar allows no token at position {}, or only tokens that are banned", history.size());
}

std::span<float> TokenPicker::copy_of(std::span<const float> logits) {
  copy_.assign(logits.begin(), logits.end());
  return copy_;
}

std::span<float> TokenPicker::masked(std::span<const float> logits, std::span<const uint32_t> mask) {
  copy_.assign(vocabulary_, -std::numeric_limits<float>::infinity());
  for (size_t word = 0; word < mask.size(); ++word) {
    if (mask[word] == ~0U && (word + 1) * kMaskBits <= vocabulary_) {
      std::copy_n(&logits[word * kMaskBits], kMaskBits, &copy_[word * kMaskBits]);
      continue;
    }
    for (uint32_t bits = mask[word]; bits != 0; bits &= bits - 1) {
      const size_t allowed = word * kMaskBits + static_cast<size_t>(std::countr_zero(bits));
      if (allowed < vocabulary_) copy_[allowed] = logits[allowed];
    }
  }
  return copy_;
}

}  // namespace wayra
