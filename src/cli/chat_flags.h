#pragma once

#include <CLI/CLI.hpp>
#include <string>

#include "cli/conversation.h"
#include "cli/reply_writer.h"

namespace wayra::cli {

// The chat template and its variables.
struct TemplateFlags {
  std::string file, source, variables;
  std::string reasoning = "auto", reasoning_format = "auto", effort = "default";

  // This object must outlive the parse.
  void add_to(CLI::App& command);

  ConversationOptions options(const Metadata& metadata) const;
};

// How long a reply may be, and what ends it. The two must outlive the parse.
void add_reply_flags(CLI::App& command, ReplyOptions& reply, int& context);

}  // namespace wayra::cli
