#pragma once

#include <string>
#include <string_view>

namespace wayra {

// Turns bytes that arrive in pieces, such as tokens, into valid UTF-8. How they are cut does not change the result.
class Utf8Stream {
 public:
  // Returns the characters that are now whole. Each invalid sequence becomes one U+FFFD.
  std::string push(std::string_view bytes);
  // Ends the stream: an unfinished character becomes U+FFFD.
  std::string finish();

 private:
  std::string held_;
};

bool is_valid_utf8(std::string_view bytes);
std::string to_valid_utf8(std::string_view bytes);

}  // namespace wayra
