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
  return variables;
}

Conversation::Conversation(const Tokenizer& tokenizer, const ConversationOptions& options)
    : tokenizer_(tokenizer),
      system_prompt_(options.system_prompt),
      messages_(std::make_unique<Json>()),
      variables_(std::make_unique<Json>(template_variables(options))) {
  if (options.chat_template) {
    template_.emplace(*options.chat_template, tokenizer.spelling(tokenizer.bos()), tokenizer.spelling(tokenizer.eos()));
  }
  require(template_ || !system_prompt_,
          "the model has no chat template, so it takes no system prompt; give one with --chat-template-file");
  clear();
}

Conversation::~Conversation() = default;

std::vector<TokenId> Conversation::prompt_for(const std::string& message) const {
  if (!template_) return tokenizer_.encode(message);
  Json messages = *messages_;
  messages.push_back(message_of("user", message));
  return tokenizer_.encode(template_->render(messages, {.variables = variables_.get()}));
}

void Conversation::add_turn(const std::string& message, const std::string& reply) {
  messages_->push_back(message_of("user", message));
  messages_->push_back(message_of("assistant", reply));
}

void Conversation::clear() {
  *messages_ = Json::array();
  if (system_prompt_) messages_->push_back(message_of("system", *system_prompt_));
}

}  // namespace wayra::cli
