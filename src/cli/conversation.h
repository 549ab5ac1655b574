#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "text/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace wayra::cli {

struct ConversationOptions {
  std::optional<std::string> chat_template;  // without one, each message is a raw prompt of its own
  std::optional<std::string> system_prompt;
  std::string variables;  // for the template: a JSON object, or empty
  std::optional<bool> thinking;
};

// An object. Throws an Error if the variables do not parse.
nlohmann::ordered_json template_variables(const ConversationOptions& options);

// The messages so far, and the prompt that they make.
class Conversation {
 public:
  // Throws an Error if the template or its variables do not parse.
  Conversation(const Tokenizer& tokenizer, const ConversationOptions& options);
  Conversation(const Conversation&) = delete;
  Conversation& operator=(const Conversation&) = delete;
  ~Conversation();

  bool is_raw() const { return !template_; }

  std::vector<TokenId> prompt_for(const std::string& message) const;
  void add_turn(const std::string& message, const std::string& reply);
  void clear();  // keeps the system prompt

 private:
  const Tokenizer& tokenizer_;
  std::optional<ChatTemplate> template_;
  std::optional<std::string> system_prompt_;
  std::unique_ptr<nlohmann::ordered_json> messages_, variables_;
};

}  // namespace wayra::cli
