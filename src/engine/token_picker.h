#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/request.h"
#include "engine/sampler.h"

namespace wayra {

// Turns one output of a step into a request's next event: samples it if the device has not, holds it to the
// constraint, and adds its logprobs.
class TokenPicker {
 public:
  // What a constrained request carries from one token to the next.
  struct Guide {
    bool refused_last = false;   // then the next is likely to be refused too
    std::vector<uint32_t> mask;  // for the next token; empty until it is needed
  };

  struct Output {
    std::optional<int32_t> sampled;            // by the device
    std::function<std::span<float>()> logits;  // fetches them if need be
  };

  explicit TokenPicker(int64_t vocabulary) : vocabulary_(static_cast<size_t>(vocabulary)) {}

  // While the device works: makes the mask now if it will probably be needed.
  void prepare(const Request& request, Guide& guide) const;

  // The event has a token, or has failed.
  Event pick(const Request& request, std::span<const int32_t> history, const Output& output, Guide& guide);

 private:
  void fill_mask(Constraint& constraint, Guide& guide) const;
  std::span<float> copy_of(std::span<const float> logits);
  std::span<float> masked(std::span<const float> logits, std::span<const uint32_t> mask);
  int32_t constrain(int32_t token, const Request& request, std::span<const int32_t> history, const Output& output,
                    Guide& guide);

  size_t vocabulary_;
  Sampler sampler_;
  std::vector<float> copy_;
};

}  // namespace wayra
