#include "text/reply/formats.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace wayra {
namespace reply {
namespace {

using Json = nlohmann::ordered_json;

constexpr ToolFormat kHermes{.name = "hermes",
                             .sign = R"(<tool_call>{"name":"PROBE")",
                             .call_open = "<tool_call>",
                             .call_close = "</tool_call>"};

// The first whose sign is found applies.
constexpr ToolFormat kToolFormats[] = {
    {.name = "qwen-xml",
     .sign = "<tool_call><function=PROBE><parameter=",
     .style = CallStyle::named,
     .call_open = "<tool_call>",
     .name_open = "<function=",
     .name_close = ">",
     .call_close = "</tool_call>",
     .tags = {"<parameter=", ">", "", "</parameter>", "</function>", true}},
    kHermes,
    {.name = "gemma",
     .sign = "<|tool_call>call:PROBE{",
     .style = CallStyle::named,
     .call_open = "<|tool_call>",
     .name_open = "call:",
     .call_close = "<tool_call|>",
     .string_delimiter = "<|\"|>"},
    {.name = "harmony", .sign = "to=functions.PROBE", .style = CallStyle::harmony},
    {.name = "llama3",
     .sign = R"(<|end_header_id|>{"name":"PROBE","parameters":)",
     .call_open = "<|python_tag|>",
     .arguments_key = "parameters",
     .is_whole_reply = true},
    {.name = "mistral",
     .sign = "[TOOL_CALLS]PROBE[",
     .style = CallStyle::named,
     .call_open = "[TOOL_CALLS]",
     .id_open = "[CALL_ID]",
     .name_close = "[ARGS]",
     .has_short_ids = true},
    {.name = "mistral-list",
     .sign = R"([TOOL_CALLS][{"name":"PROBE")",
     .call_open = "[TOOL_CALLS]",
     .is_list = true,
     .has_short_ids = true},
    {.name = "glm",
     .sign = "<tool_call>PROBE<arg_key>",
     .style = CallStyle::named,
     .call_open = "<tool_call>",
     .call_close = "</tool_call>",
     .tags = {"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"}},
};

constexpr ReasoningFormat kReasoningFormats[] = {{"<think>", "</think>"},
                                                 {"[THINK]", "[/THINK]"},
                                                 {"<|channel>thought", "<channel|>"},
                                                 {"<|START_THINKING|>", "<|END_THINKING|>"}};

constexpr std::string_view kToolSample = R"([{"type": "function", "function": {"name": "PROBE", "description": "SHOWN",
  "parameters": {"type": "object", "properties": {"a": {"type": "string", "description": "b"}}, "required": ["a"]}}}])";
constexpr std::string_view kCallSample = R"([{"role": "user", "content": "a"},
  {"role": "assistant", "content": "", "tool_calls": [
    {"id": "abcdefghi", "type": "function", "function": {"name": "PROBE", "arguments": {"a": "b"}}}]},
  {"role": "tool", "tool_call_id": "abcdefghi", "name": "PROBE", "content": "c"}])";
constexpr std::string_view kPlainSample = R"([{"role": "user", "content": "a"}])";
constexpr std::string_view kSystemSample =
    R"([{"role": "system", "content": "EARLY"}, {"role": "user", "content": "a"}])";
constexpr std::string_view kAnsweredSample = R"([{"role": "system", "content": "EARLY"},
  {"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}])";
constexpr std::string_view kLateSystemSample = R"([{"role": "system", "content": "EARLY"},
  {"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}, {"role": "system", "content": "LATER"},
  {"role": "user", "content": "c"}])";

// With no white space; empty if the template refuses.
std::string render_sample(const ChatTemplate& chat_template, std::string_view messages, const Json* tools = nullptr) {
  std::string text;
  try {
    for (const TextSpan& span : chat_template.render(Json::parse(messages), {.tools = tools})) text += span.text;
  } catch (const Error&) {
    return "";
  }
  std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\n' || letter == '\r'; });
  return text;
}

bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

}  // namespace

bool is_name_byte(char byte) { return static_cast<uint8_t>(byte) > ' ' && !holds("<>[]{}\"\\", {&byte, 1}); }

}  // namespace reply

ReplyFormat::ReplyFormat(const ChatTemplate& chat_template, std::string_view source) : tools(reply::kHermes) {
  using namespace reply;
  tools.name = "generic";
  const Json tool = Json::parse(kToolSample);
  const std::string call = render_sample(chat_template, kCallSample, &tool);
  for (const ToolFormat& format : kToolFormats) {
    if (shows_tools || !holds(call, "SHOWN") || !holds(call, format.sign)) continue;
    tools = format;
    shows_tools = true;
  }
  for (const ReasoningFormat& format : kReasoningFormats) {
    if (reasoning.open.empty() && (holds(source, format.open) || holds(source, format.close))) reasoning = format;
  }
  const Json no_tools = Json::array();
  needs_tools = render_sample(chat_template, kPlainSample).empty();
  const auto render = [&](std::string_view messages) {
    return render_sample(chat_template, messages, needs_tools ? &no_tools : nullptr);
  };
  shows_system = holds(render(kSystemSample), "EARLY");
  always_shows_system = holds(render(kAnsweredSample), "EARLY");
  const std::string both = render(kLateSystemSample);
  shows_late_system = holds(both, "EARLY") && holds(both, "LATER");
}

}  // namespace wayra
