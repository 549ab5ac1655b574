#pragma once

#include <optional>
#include <string>

#include "cli/conversation.h"
#include "cli/reply_writer.h"

namespace wayra::cli {

// Prints the reply to one message, and adds both to the conversation.
void answer(const std::string& message, Conversation& conversation, ReplyWriter& writer);

// Answers `first`, if there is one, and then what is typed on the terminal.
void chat(std::optional<std::string> first, bool single_turn, Conversation& conversation, ReplyWriter& writer);

}  // namespace wayra::cli
