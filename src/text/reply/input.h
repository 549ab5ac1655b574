#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace wayra::reply {

enum class Seen : uint8_t { no, maybe, yes };

// A stream of text that is read once. What has been read stays at hand until its meaning is settled.
// Empty markers are never found.
class Input {
 public:
  void append(std::string_view text);

  std::string_view rest() const { return std::string_view(text_).substr(read_); }
  std::string_view unsettled() const { return std::string_view(text_).substr(settled_, read_ - settled_); }
  // Returns the unsettled text, which is valid until the next append.
  std::string_view settle();

  void skip(size_t bytes) { read_ += bytes; }
  // False if nothing is left after them.
  bool skip_any_of(std::string_view bytes);
  // Whether one of the markers comes next. `take` also reads it.
  Seen peek(std::initializer_list<std::string_view> markers) const;
  Seen take(std::initializer_list<std::string_view> markers);
  // Reads up to the first marker, or to what may become one. True if a whole one comes next.
  bool skip_to(std::initializer_list<std::string_view> markers);

 private:
  std::string text_;
  size_t settled_ = 0, read_ = 0;
};

}  // namespace wayra::reply
