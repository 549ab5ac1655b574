#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace wayra {

// Cuts streamed text before the first stop string to be completed; of several that end at once, the longest.
// How the text is divided does not change the result. Valid UTF-8 in gives valid UTF-8 out.
class StopMatcher {
 public:
  // Empty strings are ignored.
  explicit StopMatcher(std::vector<std::string> stops = {});

  // Returns the text that can no longer be part of a stop string; nothing once stopped.
  std::string push(std::string_view text);
  // Ends the stream, and returns the text held back because a stop string starts with it.
  std::string finish();

  bool stopped() const { return matched_.has_value(); }
  const std::optional<std::string>& matched() const { return matched_; }

 private:
  // A Knuth-Morris-Pratt search, so that a byte costs the same however long the stop string is.
  struct Search {
    explicit Search(std::string stop_text);
    size_t next(size_t from, char byte) const;

    std::string stop;
    std::vector<size_t> fallback;
    size_t progress = 0;
  };

  std::vector<Search> searches_;
  std::string held_;
  std::optional<std::string> matched_;
};

}  // namespace wayra
