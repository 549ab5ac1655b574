#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "text/tokenizer/tokenizer.h"

namespace wayra {

// Where one reply stands in its grammar. One thread uses it at a time. It must not outlive the tokenizer.
class GrammarMatcher {
 public:
  class State;
  explicit GrammarMatcher(std::unique_ptr<State> state);
  GrammarMatcher(GrammarMatcher&&) noexcept;
  GrammarMatcher& operator=(GrammarMatcher&&) noexcept;
  ~GrammarMatcher();

  // Bit `token % 32` of `mask[token / 32]` tells whether the token may come next. Bits past the vocabulary are cleared.
  // End tokens are allowed only where the text is complete. The three throw an Error past the limit of cost.
  void fill_mask(std::span<uint32_t> mask);
  bool allows(TokenId token);
  // Changes nothing, and returns false, if the token is not allowed.
  bool accept(TokenId token);

  // Whether the text so far is a whole sentence of the grammar.
  bool complete() const;
  // Whether it is, and nothing can be added to it.
  bool finished() const;

 private:
  std::unique_ptr<State> state_;
};

// Makes matchers for one vocabulary, and remembers recent grammars. Threads may share one.
// It does no work until the first grammar, and must not outlive the tokenizer.
class GrammarCompiler {
 public:
  explicit GrammarCompiler(const Tokenizer& tokenizer);
  ~GrammarCompiler();

  // `gbnf` is in llama.cpp's dialect. Throws an Error naming the line if it does not parse, or is past a limit.
  GrammarMatcher compile(std::string_view gbnf) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace wayra
