#include "cli/chat.h"

#include <cstdio>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "cli/prompt_input.h"
#include "cli/terminal.h"

namespace wayra::cli {
namespace {

constexpr std::string_view kRead = "/read ";

constexpr const char* kHelp = R"(/read FILE   puts a text file before your next message
/regen       answers your last message again
/clear       starts over
/exit        leaves, as does Ctrl-D
Ctrl-C stops a reply. A line that ends in \ goes on.
)";

// Carries out a command, or returns the message to answer.
std::optional<std::string> interpret(const std::string& typed, std::string& files, Conversation& conversation) {
  const std::string_view command = trimmed(typed);
  if (command == "/regen") return conversation.take_back();
  if (command == "/help") {
    std::fputs(kHelp, stderr);
  } else if (command == "/clear") {
    conversation.clear();
    files.clear();
  } else if (command.starts_with(kRead)) {
    const std::string_view path = trimmed(command.substr(kRead.size()));
    files += fmt::format("{}:\n{}\n\n", path, read_prompt_file(std::filesystem::path(".") / path));
  } else if (!command.empty()) {
    return std::exchange(files, {}) + typed;
  }
  return std::nullopt;
}

}  // namespace

void answer(const std::string& message, Conversation& conversation, ReplyWriter& writer) {
  const Reply reply = writer.write(conversation.turn_for(message));
  conversation.add_turn(message, reply.text, reply.reasoning);
  // A raw completion is the model's text and nothing else.
  if (!reply.text.ends_with('\n')) std::fputc('\n', conversation.is_raw() ? stderr : stdout);
  std::fflush(stdout);
  if (reply.context_full) {
    std::fputs("note: the reply stops here because the context is full; -c sets its size\n", stderr);
  }
  fmt::print(stderr, "[{}]\n", reply.speed_line());
}

void chat(std::optional<std::string> first, bool single_turn, Conversation& conversation, ReplyWriter& writer) {
  Terminal terminal;
  if (conversation.is_raw()) std::fputs("There is no chat template, so each message is continued as it is.\n", stderr);
  std::fputs("Ctrl-C stops a reply, Ctrl-D leaves, and /help lists the commands.\n", stderr);
  std::string files;
  for (auto typed = first ? std::move(first) : terminal.read_message(); typed && trimmed(*typed) != "/exit";
       typed = terminal.read_message()) {
    std::optional<std::string> message;
    try {
      message = interpret(*typed, files, conversation);
      if (!message) continue;
      answer(*message, conversation, writer);
      if (single_turn) return;
    } catch (const Error& error) {
      if (single_turn && message) throw;
      fmt::print(stderr, "error: {}\n{}", error.what(),
                 message ? "That message was dropped; /clear starts over.\n" : "");
    }
    std::fputc('\n', stderr);
  }
}

}  // namespace wayra::cli
