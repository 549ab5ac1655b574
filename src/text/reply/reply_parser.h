#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace wayra {

struct ReplyDelta {
  enum class Kind : uint8_t {
    reasoning,
    content,
    call,       // a tool call begins, and the text is the function's whole name
    arguments,  // more of the latest call's JSON object, which is unfinished if the reply is cut off
  };
  Kind kind;
  std::string text;

  bool operator==(const ReplyDelta&) const = default;
};

// What a reply may hold, and how it is spelled. ChatProtocol makes one for each request.
struct ReplySyntax;

// Splits a reply into reasoning, content and tool calls as it streams. How the text is divided does not change the
// joined result, and valid UTF-8 in gives valid UTF-8 out. What turns out not to be a call comes out as content.
class ReplyParser {
 public:
  // With no syntax, everything is content.
  explicit ReplyParser(std::shared_ptr<const ReplySyntax> syntax = nullptr);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  // Whether a control token of this spelling is a marker, to be pushed like text. The others are left out, and so is
  // the token that ends the reply.
  bool reads_control(std::string_view spelling) const;

  std::vector<ReplyDelta> push(std::string_view text);
  // Ends the reply, and returns what was held back.
  std::vector<ReplyDelta> finish();

 private:
  class Machine;
  std::unique_ptr<Machine> machine_;
};

}  // namespace wayra
