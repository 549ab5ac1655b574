#include "server/chat.h"

#include <algorithm>

#include "server/generation.h"

namespace wayra::server {
namespace {

// Drops `mark` and all that follows it.
void cut_at(PromptText& prompt, const std::string& mark) {
  for (size_t i = 0; i < prompt.size(); ++i) {
    const size_t place = prompt[i].text.find(mark);
    if (place == std::string::npos) continue;
    prompt[i].text.resize(place);
    prompt.resize(i + 1);
    return;
  }
  fail("the chat template leaves out the last message, so it cannot be continued");
}

}  // namespace

Chat::Chat(const ServedModel& model, const Field& body)
    : continue_assistant(body["continue_final_message"].flag_or(model.defaults.continue_assistant)), model_(model) {
  if (!model.chat) {
    throw ApiError(Status::not_implemented,
                   "this model has no chat template; send a raw prompt, or give one with --chat-template-file");
  }
  if (model.defaults.variables != nullptr) variables = *model.defaults.variables;
  constexpr size_t kMaxVariables = 256;
  const Field given = body["chat_template_kwargs"];
  if (given && given.object().size() > kMaxVariables) given.refuse(fmt::format("has more than {} keys", kMaxVariables));
  if (given) variables.update(given.object());
  if (const Field thinking = given["enable_thinking"]) set_thinking(thinking.flag_or(true));
  if (const Field thinking = body["enable_thinking"]) set_thinking(thinking.flag_or(true));
  read_effort(body["reasoning_effort"]);
  read_effort(body["reasoning"]["effort"]);
  add_generation_prompt = body["add_generation_prompt"].flag_or(true);
  reply.split_reasoning = model.defaults.split_reasoning;
  if (const Field format = body["reasoning_format"]) {
    reply.split_reasoning = format.one_of({"none", "auto", "deepseek"}) != "none";
  }
}

Json& Chat::add_message(const std::string& role, std::string content) {
  messages.push_back({{"role", role}, {"content", std::move(content)}});
  return messages.back();
}

void Chat::add_call(const std::string& id, const std::string& name, Json arguments) {
  messages.back()["tool_calls"].push_back(
      {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", std::move(arguments)}}}});
}

void Chat::add_tool(const Field& function, const Field& parameters) {
  Json fields = {{"name", function["name"].text()}, {"description", function["description"].text_or("")}};
  if (parameters) fields["parameters"] = parameters.object();
  if (function["strict"].flag_or(false)) fields["strict"] = true;
  tools.push_back({{"type", "function"}, {"function", std::move(fields)}});
}

void Chat::read_openai_messages(const Field& field) {
  for (const Field& given : field.required().items()) {
    Json& message = add_message(given["role"].text(), read_content(given["content"]));
    for (const char* key : {"name", "tool_call_id"}) {
      if (const Field value = given[key]) message[key] = value.text();
    }
    if (const Field text = given.first_of({"reasoning_content", "reasoning"}))
      message["reasoning_content"] = text.text();
    for (const char* key : {"audio", "function_call"}) {
      if (given[key]) given[key].refuse_as_missing_feature();
    }
    for (const Field& call : given["tool_calls"].items()) {
      const Field arguments = call["function"]["arguments"];
      add_call(call["id"].text_or(""), call["function"]["name"].text(), arguments ? arguments.json() : Json::object());
    }
  }
}

// The Responses API has a function's fields beside its type, not in a member of their own.
void Chat::read_openai_tools(const Field& body) {
  const auto function_of = [](const Field& tool) {
    if (tool["type"]) tool["type"].one_of({"function"});
    return tool["function"] ? tool["function"] : tool;
  };
  for (const Field& tool : body["tools"].items()) {
    const Field function = function_of(tool);
    add_tool(function, function["parameters"]);
  }
  reply.parallel_calls = body["parallel_tool_calls"].flag_or(true);
  const Field choice = body["tool_choice"];
  if (choice.is_object()) {
    require_function(function_of(choice)["name"]);
  } else if (choice && choice.one_of({"auto", "none", "required"}) != "auto") {
    reply.tool_choice = choice.is("none") ? ToolChoice::none : ToolChoice::required;
    if (choice.is("required") && tools.empty()) choice.refuse("asks for a call, but there are no tools");
  }
}

void Chat::require_function(const Field& name) {
  reply.tool_choice = ToolChoice::required;
  reply.function = name.text();
  if (std::ranges::none_of(tools, [&](const Json& tool) { return name.is(tool["function"]["name"]); })) {
    name.refuse("is not the name of one of the tools");
  }
}

void Chat::read_effort(const Field& field) {
  if (!field) return;
  set_thinking(field.text() != "none");
  if (field.text() != "none") variables["reasoning_effort"] = field.text();
}

bool Chat::continues() const {
  return continue_assistant && messages.back()["role"] == "assistant" && !messages.back().contains("tool_calls") &&
         !messages.back()["content"].get_ref<const std::string&>().empty();
}

ChatTurn Chat::render(const Json* schema) const {
  if (messages.empty()) throw ApiError(Status::bad_request, "'messages' must hold at least one message", "messages");
  ChatOptions chat{add_generation_prompt, tools.empty() ? nullptr : &tools, &variables};
  ReplyOptions options = reply;
  options.schema = schema;
  if (!continues()) return model_.chat->prepare(messages, chat, options);

  const std::string mark = random_id() + random_id();
  Json marked = messages;
  marked.back()["content"].get_ref<std::string&>() += mark;
  chat.add_generation_prompt = false;
  ChatTurn turn = model_.chat->prepare(marked, chat, options);
  cut_at(turn.prompt, mark);
  // The reply starts in the midst of the content, which neither expects.
  turn.grammar.clear();
  if (tools.empty()) turn.syntax.reset();
  return turn;
}

void Chat::prepare(Job& job) const {
  const bool must_call = reply.tool_choice == ToolChoice::required;
  const bool has_grammar = !job.grammar.empty();
  if (has_grammar && !tools.empty() && reply.tool_choice != ToolChoice::none) {
    require(static_cast<bool>(job.constrained_by), "'tools' cannot be combined with the server's --grammar or -j");
    job.constrained_by.refuse("cannot be combined with tools");
  }
  require(messages.empty() || !continues() || !(must_call || job.schema != nullptr),
          "a last message of the assistant's cannot be continued under a schema or a forced tool_choice");
  job.grammar_of_schema();  // here, a fault in the schema is known to be this field's
  ChatTurn turn = render(std::exchange(job.schema, nullptr));
  job.prompts = {model_.tokenizer.encode(turn.prompt)};
  if (has_grammar) return;  // it describes the whole reply, so all of that is content
  job.grammar = std::move(turn.grammar);
  job.syntax = std::move(turn.syntax);
}

std::string read_content(const Field& content) {
  if (!content.is_array()) return content.text_or("");
  std::string text;
  for (const Field& part : content.items()) {
    part["type"].one_of({"text", "input_text", "output_text", "reasoning_text", "summary_text"});
    text += (text.empty() ? "" : "\n") + part["text"].text();
  }
  return text;
}

}  // namespace wayra::server
