#pragma once

#include <string>
#include <vector>

namespace wayra {

// Text that remembers where its parts came from, so that a message cannot spell a control token.
struct TextSpan {
  std::string text;
  bool trusted = false;  // written by the template, or a raw prompt: control tokens in it are parsed

  bool operator==(const TextSpan&) const = default;
};

using PromptText = std::vector<TextSpan>;

}  // namespace wayra
