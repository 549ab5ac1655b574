#include "cli/conversation.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "formats/json.h"
#include "text/utf8_stream.h"

namespace wayra::cli {
namespace {

using Json = nlohmann::ordered_json;

Json message_of(const char* role, const std::string& content) {
  return {{"role", role}, {"content", to_valid_utf8(content)}};
}

}  // namespace

Json template_variables(const ConversationOptions& options) {
  Json variables = parse_ordered_json(options.variables.empty() ? "{}" : options.variables, "--chat-template-kwargs");
  require(variables.is_object(),
          R"(--chat-template-kwargs must be a JSON object, such as {{"enable_thinking": false}})");
  if (options.thinking) variables["enable_thinking"] = *options.thinking;
  if (options.effort) variables["reasoning_effort"] = to_valid_utf8(*options.effort);
  return variables;
}

Conversation::Conversation(const Tokenizer& tokenizer, ConversationOptions options)
    : tokenizer_(tokenizer),
      options_(std::move(options)),
      messages_(std::make_unique<Json>()),
      variables_(std::make_unique<Json>(template_variables(options_))) {
  if (options_.chat_template) {
    protocol_.emplace(*options_.chat_template, tokenizer.spelling(tokenizer.bos()),
                      tokenizer.spelling(tokenizer.eos()));
  }
  require(protocol_ || !options_.system_prompt,
          "the model has no chat template, so it takes no system prompt; give one with --chat-template-file");
  clear();
}

Conversation::~Conversation() = default;

Turn Conversation::turn_for(const std::string& message) const {
  if (!protocol_) return {tokenizer_.encode(message)};
  Json messages = *messages_;
  messages.push_back(message_of("user", message));
  ChatTurn turn = protocol_->prepare(messages, {.variables = variables_.get()},
                                     {.schema = options_.schema.get(), .split_reasoning = options_.split_reasoning});
  return {tokenizer_.encode(turn.prompt), std::move(turn.grammar), std::move(turn.syntax)};
}

void Conversation::add_turn(const std::string& message, const std::string& reply, const std::string& reasoning) {
  messages_->push_back(message_of("user", message));
  messages_->push_back(message_of("assistant", reply));
  if (!reasoning.empty()) messages_->back()["reasoning_content"] = reasoning;
}

std::string Conversation::take_back() {
  require(messages_->size() >= 2, "there is no reply to take back");
  const auto turn = messages_->end() - 2;
  std::string message = turn->at("content");
  messages_->erase(turn, messages_->end());
  return message;
}

void Conversation::clear() {
  *messages_ = Json::array();
  if (options_.system_prompt) messages_->push_back(message_of("system", *options_.system_prompt));
}

}  // namespace wayra::cli
