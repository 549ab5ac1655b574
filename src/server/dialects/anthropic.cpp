// /v1/messages and /v1/messages/count_tokens.

#include "server/chat.h"
#include "server/presenter.h"

namespace wayra::server {
namespace {

// Results of tools become messages of their own, before the text that came with them.
void read_message(const Field& message, Chat& chat) {
  const std::string& role = message["role"].one_of({"user", "assistant", "system"});
  const Field content = message["content"].required();
  if (content.is_text()) {
    chat.add_message(role, content.text());
    return;
  }
  std::string text, reasoning;
  std::vector<Field> calls;
  bool has_results = false;
  for (const Field& block : content.items()) {
    const std::string& type = block["type"].one_of({"text", "thinking", "tool_use", "tool_result"});
    if (type == "text") text += (text.empty() ? "" : "\n") + block["text"].text();
    if (type == "thinking") reasoning += block["thinking"].text();
    if (type == "tool_use") calls.push_back(block);
    if (type != "tool_result") continue;
    const std::string label = block["is_error"].flag_or(false) ? "Error: " : "";
    chat.add_message("tool", label + read_content(block["content"]))["tool_call_id"] = block["tool_use_id"].text();
    has_results = true;
  }
  if (has_results && text.empty() && calls.empty()) return;
  Json& added = chat.add_message(role, std::move(text));
  if (!reasoning.empty()) added["reasoning_content"] = reasoning;
  for (const Field& call : calls) chat.add_call(call["id"].text(), call["name"].text(), call["input"].json());
}

void read_tools(const Field& body, Chat& chat) {
  for (const Field& tool : body["tools"].items()) {
    if (tool["type"]) tool["type"].one_of({"custom"});
    chat.add_tool(tool, tool["input_schema"]);
  }
  const Field choice = body["tool_choice"];
  if (!choice) return;
  const std::string& type = choice["type"].one_of({"auto", "any", "tool", "none"});
  if (type == "any" && chat.tools.empty()) choice.refuse("asks for a call, but there are no tools");
  if (type == "any") chat.reply.tool_choice = ToolChoice::required;
  if (type == "none") chat.reply.tool_choice = ToolChoice::none;
  if (type == "tool") chat.require_function(choice["name"]);
  chat.reply.parallel_calls = !choice["disable_parallel_tool_use"].flag_or(false);
}

Chat read_chat(const Call& call) {
  const Field& body = call.body;
  Chat chat(call.model, body);
  if (const Field system = body["system"]; !system.is_empty()) chat.add_message("system", read_content(system));
  for (const Field& message : body["messages"].required().items()) read_message(message, chat);
  read_tools(body, chat);
  chat.read_effort(body["output_config"]["effort"]);
  if (const Field thinking = body["thinking"]) {
    chat.set_thinking(thinking["type"].one_of({"enabled", "adaptive", "disabled"}) != "disabled");
  }
  for (const Field& edit : body["context_management"]["edits"].items()) {
    if (!edit["keep"].is("all")) edit.refuse_as_missing_feature();
  }
  return chat;
}

class MessagePresenter final : public Presenter {
 public:
  using Presenter::Presenter;

  Json whole(const Generation& generation) override {
    const Choice& choice = generation.choices().front();
    Json message = empty_message(choice.usage);
    for (const Part& part : choice.parts) message["content"].push_back(block(part, part.text));
    message.update(stop_of(choice));
    message["timings"] = timings_of(choice.usage);
    return message;
  }

  std::string update(const Generation&, const Update& update) override {
    const Choice& choice = update.choice;
    std::string events;
    if (update.is_first) events = typed_event({{"type", "message_start"}, {"message", empty_message(choice.usage)}});
    for (const auto& [index, opens, text] : update.deltas) {
      const Part& part = choice.parts[index];
      if (opens && index > 0) events += block_stop(index - 1);
      if (opens) {
        events += typed_event({{"type", "content_block_start"}, {"index", index}, {"content_block", block(part, "")}});
      }
      if (text.empty()) continue;
      events += typed_event({{"type", "content_block_delta"}, {"index", index}, {"delta", delta(part, text)}});
    }
    if (!choice.ending) return events;
    if (!choice.parts.empty()) events += block_stop(choice.parts.size() - 1);
    events += typed_event({{"type", "message_delta"},
                           {"delta", stop_of(choice)},
                           {"usage", usage_of(choice.usage)},
                           {"timings", timings_of(choice.usage)}});
    return events + typed_event({{"type", "message_stop"}});
  }

  std::string failure(const ApiError& error) override { return typed_event(anthropic_error(error)); }

 private:
  static Json usage_of(const Usage& usage) {
    return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
            {"cache_read_input_tokens", usage.cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"output_tokens", usage.generated_tokens}};
  }

  static Json stop_of(const Choice& choice) {
    const char* reason = choice.calls > 0 ? "tool_use" : "end_turn";
    if (choice.ending == Ending::length) reason = "max_tokens";
    if (choice.ending == Ending::context_full) reason = "model_context_window_exceeded";
    if (choice.ending != Ending::stop_string) return {{"stop_reason", reason}, {"stop_sequence", nullptr}};
    return {{"stop_reason", "stop_sequence"}, {"stop_sequence", choice.stop_string}};
  }

  static Json block(const Part& part, const std::string& text) {
    if (part.kind == Part::Kind::content) return {{"type", "text"}, {"text", text}};
    if (part.kind == Part::Kind::reasoning) return {{"type", "thinking"}, {"thinking", text}, {"signature", ""}};
    Json input = parse_object(text).value_or(Json::object());
    return {{"type", "tool_use"}, {"id", part.id}, {"name", part.function}, {"input", std::move(input)}};
  }

  static Json delta(const Part& part, const std::string& text) {
    if (part.kind == Part::Kind::content) return {{"type", "text_delta"}, {"text", text}};
    if (part.kind == Part::Kind::reasoning) return {{"type", "thinking_delta"}, {"thinking", text}};
    return {{"type", "input_json_delta"}, {"partial_json", text}};
  }

  static std::string block_stop(size_t index) {
    return typed_event({{"type", "content_block_stop"}, {"index", index}});
  }

  Json empty_message(const Usage& usage) const {
    return {{"id", "msg_" + id},        {"type", "message"},        {"role", "assistant"},
            {"model", model.name},      {"content", Json::array()}, {"stop_reason", nullptr},
            {"stop_sequence", nullptr}, {"usage", usage_of(usage)}};
  }
};

const char* error_type(const ApiError& error) {
  if (error.status == Status::too_large) return "request_too_large";
  if (error.status == Status::unavailable) return "overloaded_error";
  if (error.status >= Status::failed) return "api_error";
  return error.overflow ? "invalid_request_error" : error.type();
}

}  // namespace

HttpResponse anthropic_messages(const Call& call) {
  const Field& body = call.body;
  Job job(call.model);
  job.read_settings(body);
  job.read_stops(body["stop_sequences"]);
  job.read_response_format(body["output_config"]["format"]);
  job.read_response_format(body["output_format"]);
  if (const Field budget = body["thinking"]["budget_tokens"]) job.reasoning_limit = budget.integer(0);
  require_one_choice(job);
  read_chat(call).prepare(job);
  return respond(call, job, std::make_shared<MessagePresenter>(call.model));
}

HttpResponse anthropic_count_tokens(const Call& call) {
  return json_response({{"input_tokens", call.model.tokenizer.encode(read_chat(call).render().prompt).size()}});
}

Json anthropic_error(const ApiError& error) {
  return {{"type", "error"}, {"error", {{"type", error_type(error)}, {"message", error.what()}}}};
}

}  // namespace wayra::server
