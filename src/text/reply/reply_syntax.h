#pragma once

#include <map>
#include <string>

#include "text/grammar/schema_reader.h"
#include "text/reply/formats.h"

namespace wayra {
namespace reply {

struct ParameterTypes {
  std::map<std::string, grammar::Types, std::less<>> declared;
  grammar::Types others = grammar::kAnyType;
};

// Where the prompt leaves off.
enum class Thinking : uint8_t { not_begun, open, closed };

}  // namespace reply

struct ReplySyntax {
  reply::ToolFormat tools;
  reply::ReasoningFormat reasoning;
  reply::Thinking thinking = reply::Thinking::not_begun;
  bool split_reasoning = true;
  bool has_grammar = false;
  std::map<std::string, reply::ParameterTypes, std::less<>> functions;  // with none, calls are not looked for
};

}  // namespace wayra
