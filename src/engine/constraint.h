#pragma once

#include <cstdint>
#include <span>

namespace wayra {

// Limits one reply to a language, such as a grammar's. Only the engine's thread calls it once it is submitted.
//
// The engine asks for a mask before each token, and gives `accept` the one that it samples. It may also offer a token
// without a mask. End tokens are like any other. An exception fails the request.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Moves on by one token, or returns false and changes nothing.
  virtual bool accept(int32_t token) = 0;

  // Sets bit `token % 32` of word `token / 32` for each token that `accept` would take now. `mask` comes zeroed, and
  // covers the model's vocabulary, which may be longer than the tokenizer's.
  virtual void fill_mask(std::span<uint32_t> mask) = 0;

  // True ends the reply with no end token.
  virtual bool finished() const = 0;
};

}  // namespace wayra
