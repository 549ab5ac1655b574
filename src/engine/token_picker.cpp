#include "engine/token_picker.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/portable.h"

namespace wayra {
namespace {

constexpr size_t kMaskBits = 32;

}  // namespace

void TokenPicker::prepare(const Request& request, Guide& guide) const {
  if (!guide.refused_last) return;
  try {
    fill_mask(*request.constraint, guide);
  } catch (const std::exception&) {
    guide.mask.clear();  // `pick` asks again if it needs one, and reports the error
  }
}

Event TokenPicker::pick(const Request& request, std::span<const int32_t> history, const Output& output, Guide& guide) {
  Event event;
  // Sampling changes the logits, which only these two read again.
  const auto logits = [&] {
    return request.constraint || request.top_logprobs ? copy_of(output.logits()) : output.logits();
  };
  int32_t token = output.sampled ? *output.sampled : sampler_.sample(logits(), request.sampling, history);
  try {
    require(token != kInvalidLogits,
            "the model's output at position {} holds NaN or infinity, or every token is banned; its weights are "
            "probably damaged, so download or convert it again",
            history.size() - 1);
    if (request.constraint) {
      token = constrain(token, request, history, output, guide);
      if (request.constraint->finished()) event.finish = Finish::complete;
    }
    if (request.top_logprobs) event.logprobs = sampler_.logprobs(output.logits(), token, *request.top_logprobs);
  } catch (const std::exception& error) {
    return {.finish = Finish::failed, .error = error.what()};
  }
  event.token = token;
  return event;
}

void TokenPicker::fill_mask(Constraint& constraint, Guide& guide) const {
  if (!guide.mask.empty()) return;
  guide.mask.resize(ceil_div(vocabulary_, kMaskBits));
  constraint.fill_mask(guide.mask);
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

int32_t TokenPicker::constrain(int32_t token, const Request& request, std::span<const int32_t> history,
                               const Output& output, Guide& guide) {
  guide.refused_last = !request.constraint->accept(token);
  if (guide.refused_last) {
    fill_mask(*request.constraint, guide);
    // The same draw again would favour the tokens next to the refused one.
    SamplingOptions again = request.sampling;
    again.seed = ~again.seed;
    token = sampler_.sample(masked(output.logits(), guide.mask), again, history);
    require(token != kInvalidLogits && request.constraint->accept(token),
            "the grammar allows no token at position {}, or only tokens that are banned", history.size());
  }
  guide.mask.clear();
  return token;
}

}  // namespace wayra
