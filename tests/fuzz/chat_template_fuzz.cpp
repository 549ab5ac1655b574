// An input is a template. It is probed for its model's formats, and then renders a conversation with tools.

#include <nlohmann/json.hpp>

#include "../text/sample_templates.h"
#include "base/error.h"
#include "parts.h"
#include "text/reply/chat_protocol.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wayra;
  static const auto kTools = nlohmann::ordered_json::parse(testing::kSampleTools);
  static const auto kMessages = nlohmann::ordered_json::parse(R"([
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "naïve 😀\n"},
    {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"a": [1.5, null]}}}]},
    {"role": "tool", "content": "21"}])");
  try {
    const std::string_view source = fuzz::as_text(data, size);
    ChatTemplate(source, "<s>", "</s>").render(kMessages, {.tools = &kTools});
    // Probing renders six more times, so only the templates that speak of calls get it.
    if (source.find("tool_calls") != source.npos) ChatProtocol(source, "", "").prepare(kMessages, {.tools = &kTools});
  } catch (const Error&) {
    return 0;  // a refusal is a right answer
  }
  return 0;
}
