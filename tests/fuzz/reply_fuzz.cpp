#include <cstdlib>
#include <nlohmann/json.hpp>

#include "../text/grammar_helpers.h"
#include "../text/sample_templates.h"
#include "text/reply/chat_protocol.h"
#include "text/utf8_stream.h"

// After a byte that chooses the format and one for the size of the pieces comes the reply.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wayra;
  static const std::vector<ChatTurn> turns = [] {
    const auto messages = nlohmann::ordered_json::parse(testing::kSampleMessages);
    const auto tools = nlohmann::ordered_json::parse(testing::kSampleTools);
    std::vector<ChatTurn> all;
    for (const auto& [format, start] : testing::kCallStarts) {
      const ChatProtocol protocol(testing::sample_template(format), "", "");
      for (const bool split : {true, false}) {
        all.push_back(protocol.prepare(messages, {.tools = &tools}, {.split_reasoning = split}));
      }
    }
    return all;
  }();
  if (size < 2) return 0;
  const ChatTurn& turn = turns[data[0] % turns.size()];
  const std::string_view text(reinterpret_cast<const char*>(data + 2), size - 2);
  const std::vector<ReplyDelta> whole = testing::parse_in_pieces(ReplyParser(turn.syntax), text, size);
  if (whole != testing::parse_in_pieces(ReplyParser(turn.syntax), text, data[1] % 8 + 1)) std::abort();
  bool has_call = false;
  for (const auto& [kind, part] : whole) {
    has_call = has_call || kind == ReplyDelta::Kind::call;
    if (!is_valid_utf8(part) || (kind == ReplyDelta::Kind::arguments && !has_call)) std::abort();
  }
  return 0;
}
