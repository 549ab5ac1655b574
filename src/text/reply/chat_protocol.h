#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "text/chat_template.h"
#include "text/reply/reply_parser.h"

namespace wayra {

enum class ToolChoice : uint8_t { automatic, none, required };

// What the caller asks of a reply.
struct ReplyOptions {
  ToolChoice tool_choice = ToolChoice::automatic;
  std::string function;  // if not empty, the reply must call this one
  bool parallel_calls = true;
  const nlohmann::ordered_json* schema = nullptr;  // a JSON Schema for the content, which follows any reasoning
  bool split_reasoning = true;                     // otherwise it stays in the content, with its markers
};

struct ChatTurn {
  PromptText prompt;
  std::string grammar;                        // GBNF that enforces the options; empty if they leave the reply free
  std::shared_ptr<const ReplySyntax> syntax;  // for the ReplyParser
};

struct ReplyFormat;

// A chat template, with the way its model writes reasoning and tool calls. Threads may share one.
class ChatProtocol {
 public:
  // Throws an Error naming the line if `source` does not parse.
  ChatProtocol(std::string_view source, std::string bos_token, std::string eos_token);

  // Messages and tools are in OpenAI's form, with the content as text or null. The arguments of earlier calls may be
  // objects or strings, broken ones too. Throws an Error if the request is malformed or cannot be honoured.
  ChatTurn prepare(const nlohmann::ordered_json& messages, const ChatOptions& chat = {},
                   const ReplyOptions& reply = {}) const;

  // The name of the tool-call format, such as "hermes".
  std::string_view tool_format() const;
  bool has_reasoning() const;

 private:
  ChatTemplate template_;
  std::shared_ptr<const ReplyFormat> format_;
};

}  // namespace wayra
