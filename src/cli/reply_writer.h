#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "cli/conversation.h"
#include "engine/engine.h"
#include "text/grammar/grammar.h"
#include "text/tokenizer/tokenizer.h"

namespace wayra::cli {

struct ReplyOptions {
  int max_tokens = -1;
  std::vector<std::string> stops;
  bool ignore_eos = false;
  bool show_control = false;  // print control tokens too
  SamplingOptions sampling;
  std::string grammar;  // GBNF, or empty
};

struct Reply {
  std::string text, reasoning;
  bool context_full = false;
  int64_t cached_tokens = 0, prompt_tokens = 0, reply_tokens = 0;  // the second counts only those computed
  int64_t drafted_tokens = 0, foreseen_tokens = 0;
  std::chrono::duration<double> to_first_token{}, to_last_token{};

  std::string speed_line() const;
};

// Generates one reply after another in a sequence of its own, and streams their text to stdout and reasoning to stderr.
class ReplyWriter {
 public:
  ReplyWriter(Engine& engine, const Tokenizer& tokenizer, ReplyOptions options);

  // Ends early if Ctrl-C is pressed in a chat. Throws an Error if the request is refused or fails.
  Reply write(Turn turn);

 private:
  Engine& engine_;
  const Tokenizer& tokenizer_;
  ReplyOptions options_;
  SequenceId sequence_;
  GrammarCompiler grammars_;
};

}  // namespace wayra::cli
