#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/stop_matcher.h"
#include "text/utf8_stream.h"

namespace wayra {

// Turns the bytes of a reply's tokens into whole characters, cut before the first stop string.
class ReplyText {
 public:
  explicit ReplyText(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  std::string push(std::string_view bytes) { return stops_.push(characters_.push(bytes)); }

  // Ends the reply, and returns what was held back.
  std::string finish() {
    const std::string text = stops_.push(characters_.finish());
    return text + stops_.finish();
  }

  const std::optional<std::string>& stop() const { return stops_.matched(); }

 private:
  Utf8Stream characters_;
  StopMatcher stops_;
};

}  // namespace wayra
