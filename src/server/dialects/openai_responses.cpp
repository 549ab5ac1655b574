// /v1/responses. Nothing is stored, so each request brings its whole conversation.

#include "server/chat.h"
#include "server/presenter.h"

namespace wayra::server {
namespace {

// A turn of the assistant's comes as several items: reasoning, text, calls.
Json& assistant_message(Chat& chat) {
  const bool is_open = !chat.messages.empty() && chat.messages.back()["role"] == "assistant";
  return is_open ? chat.messages.back() : chat.add_message("assistant", "");
}

void read_item(const Field& item, Chat& chat) {
  const std::string type =
      item["type"] ? item["type"].one_of({"message", "reasoning", "function_call", "function_call_output"}) : "message";
  if (type == "function_call_output") {
    chat.add_message("tool", read_content(item["output"].required()))["tool_call_id"] = item["call_id"].text();
  } else if (type == "function_call") {
    assistant_message(chat);
    chat.add_call(item["call_id"].text(), item["name"].text(), item["arguments"].text());
  } else if (type == "reasoning") {
    assistant_message(chat)["reasoning_content"] = read_content(item.first_of({"content", "summary"}));
  } else if (item["role"].text() == "assistant") {
    auto& content = assistant_message(chat)["content"].get_ref<std::string&>();
    content += (content.empty() ? "" : "\n") + read_content(item["content"]);
  } else {
    chat.add_message(item["role"].text(), read_content(item["content"].required()));
  }
}

class ResponsePresenter final : public Presenter {
 public:
  ResponsePresenter(const Call& call, const Job& job) : Presenter(call.model) {
    const auto given = [&](const char* key, const Json& fallback) {
      return call.body[key] ? call.body[key].json() : fallback;
    };
    response_ = {{"id", "resp_" + id},
                 {"object", "response"},
                 {"created_at", created},
                 {"model", model.name},
                 {"status", "in_progress"},
                 {"error", nullptr},
                 {"incomplete_details", nullptr},
                 {"output", Json::array()},
                 {"temperature", given("temperature", job.request.sampling.temperature)},
                 {"top_p", given("top_p", job.request.sampling.top_p)},
                 {"tool_choice", given("tool_choice", "auto")},
                 {"tools", given("tools", Json::array())},
                 {"parallel_tool_calls", given("parallel_tool_calls", true)}};
    for (const char* key : {"instructions", "max_output_tokens", "metadata"}) response_[key] = given(key, nullptr);
  }

  Json whole(const Generation& generation) override {
    const Choice& choice = generation.choices().front();
    for (size_t index = 0; index < choice.parts.size(); ++index) response_["output"].push_back(item(choice, index));
    response_["status"] = choice.is_cut_off() ? "incomplete" : "completed";
    if (choice.is_cut_off()) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    const Usage& usage = choice.usage;
    response_["usage"] = {{"input_tokens", usage.prompt_tokens},
                          {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
                          {"output_tokens", usage.generated_tokens},
                          {"output_tokens_details", {{"reasoning_tokens", choice.reasoning_tokens}}},
                          {"total_tokens", usage.prompt_tokens + usage.generated_tokens}};
    response_["timings"] = timings_of(usage);
    return response_;
  }

  std::string update(const Generation& generation, const Update& update) override {
    const Choice& choice = update.choice;
    if (update.is_first) {
      for (const char* type : {"created", "in_progress"}) emit(type, {{"response", response_}});
    }
    for (const auto& [index, opens, text] : update.deltas) {
      if (opens && index > 0) close(choice, index - 1);
      if (opens) open(choice.parts[index], index);
      if (!text.empty()) emit_text(".delta", choice.parts[index], index, "delta", text);
    }
    if (choice.ending && !choice.parts.empty()) close(choice, choice.parts.size() - 1);
    if (choice.ending) emit(choice.is_cut_off() ? "incomplete" : "completed", {{"response", whole(generation)}});
    return std::exchange(events_, "");
  }

  std::string failure(const ApiError& error) override {
    if (sequence_ == 0) emit("created", {{"response", response_}});
    response_["status"] = "failed";
    response_["error"] = {{"code", "server_error"}, {"message", error.what()}};
    emit("failed", {{"response", response_}});
    return events_;
  }

 private:
  struct Names {
    const char *prefix, *item, *text;
  };

  static Names names_of(const Part& part) {
    if (part.kind == Part::Kind::call) return {"fc_", "function_call", "function_call_arguments"};
    if (part.kind == Part::Kind::reasoning) return {"rs_", "reasoning", "reasoning_text"};
    return {"msg_", "message", "output_text"};
  }

  static Json text_part(const Part& part, const std::string& text) {
    Json json = {{"type", names_of(part).text}, {"text", text}};
    if (part.kind == Part::Kind::content) json["annotations"] = Json::array();
    return json;
  }

  static Json empty_item(const Part& part) {
    Json json = {{"id", names_of(part).prefix + part.id}, {"type", names_of(part).item}, {"status", "in_progress"}};
    if (part.kind == Part::Kind::call) {
      json.update({{"call_id", part.id}, {"name", part.function}, {"arguments", ""}});
      return json;
    }
    json["content"] = Json::array();
    if (part.kind == Part::Kind::content) json["role"] = "assistant";
    if (part.kind == Part::Kind::reasoning) json["summary"] = Json::array();
    return json;
  }

  static Json item(const Choice& choice, size_t index) {
    const Part& part = choice.parts[index];
    Json json = empty_item(part);
    json["status"] = choice.is_cut_off() && index + 1 == choice.parts.size() ? "incomplete" : "completed";
    if (part.kind == Part::Kind::call) {
      json["arguments"] = part.text;
    } else {
      json["content"].push_back(text_part(part, part.text));
    }
    return json;
  }

  void open(const Part& part, size_t index) {
    emit("output_item.added", {{"output_index", index}, {"item", empty_item(part)}});
    if (part.kind != Part::Kind::call) emit_in("content_part.added", part, index, {{"part", text_part(part, "")}});
  }

  void close(const Choice& choice, size_t index) {
    const Part& part = choice.parts[index];
    const bool is_call = part.kind == Part::Kind::call;
    emit_text(".done", part, index, is_call ? "arguments" : "text", part.text);
    if (!is_call) emit_in("content_part.done", part, index, {{"part", text_part(part, part.text)}});
    emit("output_item.done", {{"output_index", index}, {"item", item(choice, index)}});
  }

  void emit_text(const std::string& suffix, const Part& part, size_t index, const char* key, const std::string& text) {
    Json event = {{key, text}};
    if (part.kind == Part::Kind::content) event["logprobs"] = Json::array();
    if (part.kind == Part::Kind::call) event["name"] = part.function;
    emit_in(names_of(part).text + suffix, part, index, std::move(event));
  }

  void emit_in(const std::string& type, const Part& part, size_t index, Json event) {
    event["item_id"] = names_of(part).prefix + part.id;
    event["output_index"] = index;
    if (part.kind != Part::Kind::call) event["content_index"] = 0;
    emit(type, std::move(event));
  }

  void emit(const std::string& type, Json event) {
    event["type"] = "response." + type;
    event["sequence_number"] = sequence_++;
    events_ += typed_event(event);
  }

  Json response_;
  std::string events_;
  int sequence_ = 0;
};

void refuse_missing(const Field& body) {
  for (const char* key : {"prompt", "context_management"}) {
    if (!body[key].is_empty()) body[key].refuse_as_missing_feature();
  }
  if (const Field count = body["top_logprobs"]; count && !count.is(0)) count.refuse_as_missing_feature();
  if (const Field verbosity = body["text"]["verbosity"]) verbosity.one_of({"medium"});
  for (const Field& extra : body["include"].items()) {
    if (extra.text() == "message.output_text.logprobs") extra.refuse_as_missing_feature();
  }
}

}  // namespace

HttpResponse openai_responses(const Call& call) {
  const Field& body = call.body;
  Job job(call.model);
  refuse_missing(body);
  job.read_settings(body);
  job.read_limit(body["max_output_tokens"]);
  job.read_response_format(body["text"]["format"]);
  require_one_choice(job);

  Chat chat(call.model, body);
  chat.continue_assistant = false;
  if (const Field instructions = body["instructions"]) chat.add_message("system", instructions.text());
  const Field input = body["input"].required();
  if (input.is_text()) {
    chat.add_message("user", input.text());
  } else {
    for (const Field& item : input.items()) read_item(item, chat);
  }
  chat.read_openai_tools(body);
  chat.prepare(job);
  return respond(call, job, std::make_shared<ResponsePresenter>(call, job));
}

}  // namespace wayra::server
