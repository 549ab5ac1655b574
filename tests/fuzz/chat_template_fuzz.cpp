#include <cstdint>
#include <nlohmann/json.hpp>
#include <string_view>

#include "base/error.h"
#include "text/chat_template.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto kMessages = nlohmann::ordered_json::parse(R"([
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "naïve 😀\n"},
    {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"a": [1.5, null]}}}]},
    {"role": "tool", "content": "21"}])");
  try {
    wayra::ChatTemplate({reinterpret_cast<const char*>(data), size}, "<s>", "</s>").render(kMessages);
  } catch (const wayra::Error&) {
    return 0;  // a refusal is a right answer
  }
  return 0;
}
