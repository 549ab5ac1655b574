#pragma once

#include "text/reply/tools.h"

namespace wayra::reply {

// OpenAI's messages, rewritten so that the template shows all of them. If it cannot show `tools`, they go in too.
Json fit_messages(Json messages, const Json& tools, const ReplyFormat& format);

}  // namespace wayra::reply
