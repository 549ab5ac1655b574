#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace wayra::testing {

// The start of a call in each format, which is all that the format is known by.
inline constexpr std::pair<std::string_view, std::string_view> kCallStarts[] = {
    {"qwen-xml", "<tool_call><function={{ name }}><parameter="},
    {"hermes", R"(<tool_call>{"name": "{{ name }}")"},
    {"gemma", "<|tool_call>call:{{ name }}{ "},
    {"harmony", "to=functions.{{ name }}"},
    {"llama3", R"(<|end_header_id|>{"name": "{{ name }}", "parameters":)"},
    {"mistral", "[TOOL_CALLS]{{ name }}[ARGS]"},
    {"mistral-list", R"([TOOL_CALLS][{"name": "{{ name }}")"},
    {"glm", "<tool_call>{{ name }}<arg_key>"},
    {"generic", ""},
};

inline constexpr std::string_view kSampleMessages = R"([{"role": "user", "content": "Go."}])";
inline constexpr std::string_view kSampleTools =
    R"([{"function": {"name": "g"}}, {"function": {"name": "f", "parameters":
  {"type": "object", "properties": {"s": {"type": "string"}, "n": {"type": "integer"}}, "required": ["s"]}}}])";

inline std::string sample_template(std::string_view format) {
  std::string source =
      "{# <think> #}{{ tools | tojson }}{% for m in messages %}{{ m.content }}"
      "{% for call in m.tool_calls %}{% set name = call.function.name %}";
  for (const auto& [name, start] : kCallStarts) source += name == format ? start : "";
  return source + "{% endfor %}{% endfor %}";
}

}  // namespace wayra::testing
