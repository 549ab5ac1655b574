#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "text/reply/chat_protocol.h"
#include "text/tokenizer/tokenizer.h"

namespace wayra::cli {

struct ConversationOptions {
  std::optional<std::string> chat_template;  // without one, each message is a raw prompt of its own
  std::optional<std::string> system_prompt;
  std::string variables;  // for the template: a JSON object, or empty
  std::optional<bool> thinking;
  std::optional<std::string> effort;
  bool split_reasoning = true;
  std::shared_ptr<const nlohmann::ordered_json> schema;  // of what follows any reasoning
};

struct Turn {
  std::vector<TokenId> prompt;
  std::string grammar;                        // of the schema; empty without one, or without a template
  std::shared_ptr<const ReplySyntax> syntax;  // null without a template
};

// An object. Throws an Error if the variables do not parse.
nlohmann::ordered_json template_variables(const ConversationOptions& options);

// The messages so far, and the prompt that they make.
class Conversation {
 public:
  // Throws an Error if the template or its variables do not parse.
  Conversation(const Tokenizer& tokenizer, ConversationOptions options);
  Conversation(const Conversation&) = delete;
  Conversation& operator=(const Conversation&) = delete;
  ~Conversation();

  bool is_raw() const { return !protocol_; }

  Turn turn_for(const std::string& message) const;
  void add_turn(const std::string& message, const std::string& reply, const std::string& reasoning);
  std::string take_back();  // forgets the last turn, and returns its message
  void clear();             // keeps the system prompt

 private:
  const Tokenizer& tokenizer_;
  ConversationOptions options_;
  std::optional<ChatProtocol> protocol_;
  std::unique_ptr<nlohmann::ordered_json> messages_, variables_;
};

}  // namespace wayra::cli
