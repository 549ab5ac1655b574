#pragma once

#include <cstdint>
#include <string_view>

#include "text/chat_template.h"

namespace wayra {
namespace reply {

enum class CallStyle : uint8_t {
  object,   // call_open {"name": NAME, arguments_key: JSON} call_close
  named,    // call_open name_open NAME (id_open ID) name_close ARGUMENTS call_close
  harmony,  // a message whose header names the function
};

// key_open KEY key_close value_open VALUE value_close ... close
struct ArgumentTags {
  std::string_view key_open, key_close, value_open, value_close, close;
  bool values_have_own_lines = false;
};

// How a family of models writes tool calls. White space may stand between the parts.
struct ToolFormat {
  std::string_view name;
  std::string_view sign;  // in a rendered call of a function named PROBE, with white space removed
  CallStyle style = CallStyle::object;
  std::string_view call_open, name_open, id_open, name_close, call_close;
  std::string_view arguments_key = "arguments";
  // With neither of these two, the arguments are JSON.
  ArgumentTags tags;
  std::string_view string_delimiter;
  bool is_list = false;         // the calls follow one call_open, as a JSON array
  bool is_whole_reply = false;  // the reply is text or one call, whose call_open may be left out
  bool has_short_ids = false;   // the template takes only ids of nine letters and digits
};

struct ReasoningFormat {
  std::string_view open, close;
};

namespace harmony {
inline constexpr std::string_view kStart = "<|start|>", kChannel = "<|channel|>", kConstrain = "<|constrain|>",
                                  kMessage = "<|message|>", kEnd = "<|end|>";
}

inline constexpr size_t kMaxNameBytes = 256;
bool is_name_byte(char byte);

}  // namespace reply

// What a template can do. It is found by rendering sample conversations, since the source does not show it.
struct ReplyFormat {
  ReplyFormat(const ChatTemplate& chat_template, std::string_view source);

  reply::ToolFormat tools;
  reply::ReasoningFormat reasoning;  // empty if the model has none, or writes Harmony
  bool shows_tools = false;          // otherwise tools, calls and results must be written into the messages
  bool needs_tools = false;          // it fails without a list of them, even an empty one
  bool shows_system = false;
  bool always_shows_system = false;  // and not only when the user speaks last
  bool shows_late_system = false;
};

}  // namespace wayra
