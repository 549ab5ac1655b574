#pragma once

#include "text/reply/chat_protocol.h"
#include "text/reply/tools.h"

namespace wayra::reply {

// GBNF for a whole reply that keeps to the options, and may call `tools`. Empty if any reply would do.
std::string reply_grammar(const ReplySyntax& syntax, const Json& tools, const ReplyOptions& options);

}  // namespace wayra::reply
