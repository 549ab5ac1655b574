#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace wayra::jinja {

struct Token {
  enum class Type : uint8_t {
    data,  // text outside tags, after white-space control
    print_begin,
    print_end,
    tag_begin,
    tag_end,
    name,
    string,  // its escapes are decoded
    integer,
    real,
    symbol,
    end,
  };

  Type type;
  int line;
  std::string text;
};

// Follows Jinja with trim_blocks and lstrip_blocks on. The last token is `end`.
std::vector<Token> tokenize(std::string_view source);

}  // namespace wayra::jinja
