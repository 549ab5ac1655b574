#include "text/reply/chat_protocol.h"

#include "base/ascii.h"
#include "base/error.h"
#include "base/printable.h"
#include "text/reply/history.h"
#include "text/reply/input.h"
#include "text/reply/reply_grammar.h"

namespace wayra {
namespace {

using namespace reply;

// Only the template's own text counts: a message may end in "<think>" too.
Thinking thinking_after(const PromptText& prompt, const ReasoningFormat& format) {
  if (format.open.empty() || prompt.empty() || !prompt.back().trusted) return Thinking::not_begun;
  std::string_view text = prompt.back().text;
  text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  if (text.ends_with(format.open)) return Thinking::open;
  return text.ends_with(format.close) ? Thinking::closed : Thinking::not_begun;
}

}  // namespace

ChatProtocol::ChatProtocol(std::string_view source, std::string bos_token, std::string eos_token)
    : template_(source, std::move(bos_token), std::move(eos_token)),
      format_(std::make_shared<ReplyFormat>(template_, source)) {}

ChatTurn ChatProtocol::prepare(const Json& messages, const ChatOptions& chat, const ReplyOptions& reply) const {
  Json tools = complete_tools(chat.tools);
  // A model that is shown no tools does not try to call them.
  if (reply.tool_choice == ToolChoice::none) tools.clear();

  const auto syntax = std::make_shared<ReplySyntax>(ReplySyntax{format_->tools, format_->reasoning});
  const bool needs_types = !format_->tools.tags.key_open.empty();
  size_t steps = 0;
  for (const Json& tool : tools) {
    syntax->functions[name_of(tool)] = needs_types ? parameter_types(tool, steps) : ParameterTypes();
  }
  require(reply.function.empty() || syntax->functions.contains(reply.function),
          "tool_choice names the function '{}', which is not among the tools", printable(reply.function));
  require(reply.tool_choice != ToolChoice::required || !tools.empty(),
          "tool_choice requires a call, but there are no tools");

  ChatOptions options = chat;
  const Json no_tools = Json::array();
  options.tools = format_->shows_tools && !tools.empty() ? &tools : format_->needs_tools ? &no_tools : nullptr;
  PromptText prompt = template_.render(fit_messages(messages, tools, *format_), options);
  syntax->thinking = thinking_after(prompt, format_->reasoning);
  syntax->split_reasoning = reply.split_reasoning;
  std::string gbnf = reply_grammar(*syntax, tools, reply);
  syntax->has_grammar = !gbnf.empty();
  return {std::move(prompt), std::move(gbnf), syntax};
}

std::string_view ChatProtocol::tool_format() const { return format_->tools.name; }

bool ChatProtocol::has_reasoning() const {
  return !format_->reasoning.open.empty() || format_->tools.style == CallStyle::harmony;
}

}  // namespace wayra
