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
  struct Output {
    std::optional<int32_t> sampled;            // by the device; the host samples again if the constraint refuses it
    std::span<const uint32_t> mask;            // the constraint's, if it has been filled already
    std::function<std::span<float>()> logits;  // fetches them if need be
  };

  explicit TokenPicker(int64_t vocabulary) : vocabulary_(static_cast<size_t>(vocabulary)) {}

  // The event has a token, or has failed.
  Event pick(const Request& request, std::span<const int32_t> history, const Output& output);

 private:
  int32_t unconstrained(const Request& request, std::span<const int32_t> history, const Output& output);
  int32_t constrained(const Request& request, std::span<const int32_t> history, const Output& output);
  std::span<float> copy_of(std::span<const float> logits);
  std::span<float> masked(std::span<const float> logits, std::span<const uint32_t> mask);

  size_t vocabulary_;
  Sampler sampler_;
  std::vector<float> copy_;
  std::vector<uint32_t> mask_;
};

}  // namespace wayra
