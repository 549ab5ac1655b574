#include "text/reply/input.h"

#include <algorithm>

namespace wayra::reply {

void Input::append(std::string_view text) {
  text_.erase(0, settled_);
  read_ -= settled_;
  settled_ = 0;
  text_ += text;
}

std::string_view Input::settle() {
  const std::string_view text = unsettled();
  settled_ = read_;
  return text;
}

bool Input::skip_any_of(std::string_view bytes) {
  read_ = std::min(text_.find_first_not_of(bytes, read_), text_.size());
  return read_ < text_.size();
}

Seen Input::peek(std::initializer_list<std::string_view> markers) const {
  Seen seen = Seen::no;
  for (const std::string_view marker : markers) {
    if (marker.empty()) continue;
    if (rest().starts_with(marker)) return Seen::yes;
    if (marker.starts_with(rest())) seen = Seen::maybe;
  }
  return seen;
}

Seen Input::take(std::initializer_list<std::string_view> markers) {
  for (const std::string_view marker : markers) {
    if (peek({marker}) != Seen::yes) continue;
    skip(marker.size());
    return Seen::yes;
  }
  return peek(markers);
}

bool Input::skip_to(std::initializer_list<std::string_view> markers) {
  for (; read_ < text_.size(); ++read_) {
    if (const Seen seen = peek(markers); seen != Seen::no) return seen == Seen::yes;
  }
  return false;
}

}  // namespace wayra::reply
