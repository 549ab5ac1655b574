#include "cli/reply_writer.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/error.h"
#include "cli/terminal.h"
#include "engine/grammar_constraint.h"
#include "text/reply_text.h"

namespace wayra::cli {
namespace {

void show(const std::string& text, Reply& reply) {
  reply.text += text;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write the reply: {}", std::strerror(errno));
  }
}

}  // namespace

std::string Reply::speed_line() const {
  std::string line = fmt::format("prompt: {} tokens", prompt_tokens);
  if (cached_tokens > 0) line += fmt::format(" after {} cached", cached_tokens);
  if (reply_tokens > 0)
    line += fmt::format(", {:.1f} tok/s", static_cast<double>(prompt_tokens) / to_first_token.count());
  line += fmt::format("; reply: {} tokens", reply_tokens);
  // The first token comes with the prompt.
  const double seconds = (to_last_token - to_first_token).count();
  if (reply_tokens > 1) line += fmt::format(", {:.1f} tok/s", static_cast<double>(reply_tokens - 1) / seconds);
  if (drafted_tokens > 0) line += fmt::format("; drafts: {} of {} tokens right", foreseen_tokens, drafted_tokens);
  return line;
}

ReplyWriter::ReplyWriter(Engine& engine, const Tokenizer& tokenizer, ReplyOptions options)
    : engine_(engine),
      tokenizer_(tokenizer),
      options_(std::move(options)),
      sequence_(engine.open()),
      grammars_(tokenizer) {
  // A faulty grammar is reported before anything has been typed.
  if (!options_.grammar.empty()) grammars_.compile(options_.grammar);
  if (options_.ignore_eos) options_.sampling.ban(tokenizer.end_tokens());
}

Reply ReplyWriter::write(std::vector<TokenId> prompt) {
  const auto start = std::chrono::steady_clock::now();
  Reply reply{.prompt_tokens = std::ssize(prompt)};
  Request request{std::move(prompt), options_.max_tokens, tokenizer_.end_tokens(), options_.sampling};
  if (!options_.grammar.empty()) request.constraint = grammar_constraint(grammars_.compile(options_.grammar));
  reply.cached_tokens = engine_.submit(sequence_, std::move(request));
  reply.prompt_tokens -= reply.cached_tokens;
  ++options_.sampling.seed;  // so that a question asked again after /clear is not answered alike

  ReplyText text(options_.stops);
  while (engine_.busy() && !text.stop() && !Terminal::interrupted()) {
    for (const Event& event : engine_.step()) {
      if (text.stop()) break;
      require(event.finish != Finish::failed, "{}", event.error);
      reply.context_full = event.finish == Finish::context_full;
      if (!event.token) continue;
      reply.drafted_tokens += event.drafted;
      reply.foreseen_tokens += event.foreseen ? 1 : 0;
      reply.to_last_token = std::chrono::steady_clock::now() - start;
      if (++reply.reply_tokens == 1) reply.to_first_token = reply.to_last_token;
      const bool hidden = event.finish == Finish::end_token || tokenizer_.is_control(*event.token);
      if (!hidden || options_.show_control) show(text.push(tokenizer_.bytes(*event.token)), reply);
    }
  }
  engine_.cancel(sequence_);
  show(text.finish(), reply);
  return reply;
}

}  // namespace wayra::cli
