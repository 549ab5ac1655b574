#include "cli/reply_writer.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/error.h"
#include "cli/progress_line.h"
#include "cli/terminal.h"
#include "engine/grammar_constraint.h"
#include "text/reply_text.h"

namespace wayra::cli {
namespace {

void show_reasoning(const std::string& text, Reply& reply) {
  reply.reasoning += text;
  fmt::print(stderr, fmt::runtime(isatty(STDERR_FILENO) != 0 ? "\x1b[2m{}\x1b[0m" : "{}"), text);
}

void show_content(const std::string& text, Reply& reply) {
  if (reply.text.empty() && !reply.reasoning.empty()) std::fputs("\n\n", stderr);
  reply.text += text;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write the reply: {}", std::strerror(errno));
  }
}

void show(const std::vector<ReplyDelta>& deltas, Reply& reply) {
  for (const ReplyDelta& delta : deltas) {
    (delta.kind == ReplyDelta::Kind::reasoning ? show_reasoning : show_content)(delta.text, reply);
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

Reply ReplyWriter::write(Turn turn) {
  const auto start = std::chrono::steady_clock::now();
  Reply reply{.prompt_tokens = std::ssize(turn.prompt)};
  Request request{std::move(turn.prompt), options_.max_tokens, tokenizer_.end_tokens(), options_.sampling};
  // The user's own grammar describes the whole reply, so all of that is content.
  const bool own_grammar = turn.grammar.empty() && !options_.grammar.empty();
  const std::string& grammar = own_grammar ? options_.grammar : turn.grammar;
  if (!grammar.empty()) request.constraint = grammar_constraint(grammars_.compile(grammar));
  reply.cached_tokens = engine_.submit(sequence_, std::move(request));
  reply.prompt_tokens -= reply.cached_tokens;
  ++options_.sampling.seed;  // so that a question asked again after /clear is not answered alike

  ReplyText text(options_.stops);
  ReplyParser parser(own_grammar || options_.show_control ? nullptr : turn.syntax);
  std::optional<ProgressLine> progress(std::in_place, false);
  while (engine_.busy() && !text.stop() && !Terminal::interrupted()) {
    for (const Event& event : engine_.step()) {
      progress.reset();
      if (text.stop()) break;
      require(event.finish != Finish::failed, "{}", event.error);
      reply.context_full = event.finish == Finish::context_full;
      if (!event.token) continue;
      reply.drafted_tokens += event.drafted;
      reply.foreseen_tokens += event.foreseen ? 1 : 0;
      reply.to_last_token = std::chrono::steady_clock::now() - start;
      if (++reply.reply_tokens == 1) reply.to_first_token = reply.to_last_token;
      const std::string_view bytes = tokenizer_.bytes(*event.token);
      const bool hidden =
          event.finish == Finish::end_token || (tokenizer_.is_control(*event.token) && !parser.reads_control(bytes));
      if (!hidden || options_.show_control) show(parser.push(text.push(bytes)), reply);
    }
    if (!progress) continue;
    const int64_t computed = engine_.scheduler().sequence(sequence_).computed - reply.cached_tokens;
    progress->show("reading the prompt", static_cast<double>(computed) / static_cast<double>(reply.prompt_tokens));
  }
  engine_.cancel(sequence_);
  progress.reset();
  show(parser.push(text.finish()), reply);
  show(parser.finish(), reply);
  return reply;
}

}  // namespace wayra::cli
