#pragma once

#include <fmt/format.h>

#include <stdexcept>

namespace wayra {

// Every failure a user can cause. The message says what went wrong, where, and what to do.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Out of line, so that a check adds little code where it stands.
[[noreturn]] void throw_formatted(fmt::string_view format, fmt::format_args arguments);

template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... arguments) {
  throw_formatted(format.get(), fmt::make_format_args(arguments...));
}

template <class... Args>
void require(bool condition, fmt::format_string<const Args&...> format, const Args&... arguments) {
  if (!condition) [[unlikely]] {
    throw_formatted(format.get(), fmt::make_format_args(arguments...));
  }
}

}  // namespace wayra
