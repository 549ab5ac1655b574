#include "text/reply/history.h"

#include <map>
#include <utility>

#include "base/error.h"
#include "formats/json.h"

namespace wayra::reply {
namespace {

constexpr std::string_view kToolInstructions =
    "You can call the functions below. To call one, write\n"
    "<tool_call>\n{\"name\": \"the function's name\", \"arguments\": {the arguments as JSON}}\n</tool_call>\n"
    "and stop. Its result will come back in <tool_response> tags. If none is needed, answer as usual.\n\nFunctions:";

std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

bool has_role(const Json& message, const char* role) { return message.at("role") == role; }

std::string& content_of(Json& message) { return message["content"].get_ref<std::string&>(); }

void append_paragraph(std::string& text, std::string_view more) {
  if (!text.empty() && !more.empty()) text += "\n\n";
  text += more;
}

// Templates want an object. Text that is not one is kept, under a key of its own.
Json arguments_object(Json arguments) {
  if (arguments.is_object()) return arguments;
  if (arguments.is_null() || (arguments.is_string() && arguments.get_ref<const std::string&>().empty()))
    return Json::object();
  Json broken = {{"invalid_json", arguments}};
  try {
    Json parsed = arguments.is_string() ? parse_ordered_json(arguments.get_ref<const std::string&>(), "") : Json();
    return parsed.is_object() ? parsed : broken;
  } catch (const Error&) {
    return broken;
  }
}

class CallIds {
 public:
  explicit CallIds(bool must_be_short) : must_be_short_(must_be_short) {}

  void add_call(Json& call) {
    if (!call["id"].is_string()) call["id"] = fmt::format("call{:05}", count_);
    Json& id = call["id"];
    Call& known = calls_[id.get<std::string>()];
    if (must_be_short_) id = fmt::format("call{:05}", count_ % 100'000);
    known = {id.get<std::string>(), name_of(call)};
    latest_ = known;
    ++count_;
  }

  void add_result(Json& message) {
    const Json given = message.value("tool_call_id", Json());
    const auto found = given.is_string() ? calls_.find(given.get<std::string>()) : calls_.end();
    const Call& call = found != calls_.end() ? found->second : latest_;
    if (must_be_short_ || !given.is_string()) message["tool_call_id"] = call.id;
    if (!message["name"].is_string()) message["name"] = call.name;
  }

 private:
  struct Call {
    std::string id = "call00000", name;
  };

  bool must_be_short_;
  std::map<std::string, Call> calls_;
  Call latest_;
  size_t count_ = 0;
};

void complete_calls(Json& message, size_t index, CallIds& ids) {
  if (message["tool_calls"].empty()) {
    message.erase("tool_calls");
    return;
  }
  require(message["tool_calls"].is_array(), "messages[{}].tool_calls must be an array", index);
  for (Json& call : message["tool_calls"]) {
    require(has_function_name(call), "messages[{}]: each tool call must be a function with a name", index);
    call["type"] = "function";
    Json& arguments = call["function"]["arguments"];
    arguments = arguments_object(std::move(arguments));
    ids.add_call(call);
  }
}

void complete_messages(Json& messages, const ToolFormat& format) {
  require(messages.is_array(), "messages must be an array, not {}", messages.type_name());
  CallIds ids(format.has_short_ids);
  for (size_t index = 0; index < messages.size(); ++index) {
    Json& message = messages[index];
    require(message.contains("role") && message["role"].is_string(), "messages[{}] must be an object with a role",
            index);
    if (message["content"].is_null()) message["content"] = "";
    require(message["content"].is_string(), "messages[{}].content must be text", index);
    if (has_role(message, "developer")) message["role"] = "system";
    if (has_role(message, "tool")) ids.add_result(message);
    complete_calls(message, index, ids);
    // Harmony's template has another name for reasoning, and beside a call it takes either that or content.
    if (format.style == CallStyle::harmony && message.contains("tool_calls") && content_of(message).empty() &&
        message.value("reasoning_content", Json()).is_string()) {
      message["thinking"] = Json(message["reasoning_content"]);
    }
  }
}

// For a template that knows nothing of tools: calls become the assistant's text, and results the user's.
Json with_tools_as_text(Json messages, const Json& tools) {
  Json result = Json::array();
  bool follows_result = false;
  for (Json& message : messages) {
    for (const Json& call : message.value("tool_calls", Json::array())) {
      const Json object = {{"name", name_of(call)}, {"arguments", call["function"]["arguments"]}};
      append_paragraph(content_of(message), "<tool_call>\n" + dump(object) + "\n</tool_call>");
    }
    message.erase("tool_calls");
    const bool is_result = has_role(message, "tool");
    if (is_result)
      message = {{"role", "user"}, {"content", "<tool_response>\n" + content_of(message) + "\n</tool_response>"}};
    if (follows_result && has_role(message, "user")) {
      append_paragraph(content_of(result.back()), content_of(message));
    } else {
      result.push_back(std::move(message));
    }
    follows_result = is_result;
  }
  if (tools.empty()) return result;

  std::string instructions(kToolInstructions);
  for (const Json& tool : tools) instructions += "\n" + dump(tool["function"]);
  if (result.empty() || !has_role(result[0], "system")) {
    result.insert(result.begin(), Json{{"role", "system"}, {"content", ""}});
  }
  append_paragraph(content_of(result[0]), instructions);
  return result;
}

// A system message that the template would refuse or drop joins a neighbour, so that the prompt before it stays cached.
Json with_system_messages_placed(Json messages, const ReplyFormat& format) {
  Json result = Json::array();
  const bool keeps_first =
      format.always_shows_system || (format.shows_system && !messages.empty() && has_role(messages.back(), "user"));
  std::string waiting;
  const auto place_waiting = [&] {
    if (waiting.empty()) return;
    if (result.empty() || has_role(result.back(), "assistant")) result.push_back({{"role", "user"}, {"content", ""}});
    append_paragraph(content_of(result.back()), std::exchange(waiting, {}));
  };
  for (Json& message : messages) {
    if (has_role(message, "system") && !(result.empty() && keeps_first)) {
      const bool is_leading = result.size() == 1 && has_role(result[0], "system");
      append_paragraph(is_leading ? content_of(result[0]) : waiting, content_of(message));
      continue;
    }
    if (has_role(message, "user")) {
      append_paragraph(waiting, content_of(message));
      message["content"] = std::exchange(waiting, {});
    }
    place_waiting();
    result.push_back(std::move(message));
  }
  place_waiting();
  return result;
}

}  // namespace

Json fit_messages(Json messages, const Json& tools, const ReplyFormat& format) {
  complete_messages(messages, format.tools);
  if (!format.shows_tools) messages = with_tools_as_text(std::move(messages), tools);
  if (!format.shows_late_system) messages = with_system_messages_placed(std::move(messages), format);
  return messages;
}

}  // namespace wayra::reply
