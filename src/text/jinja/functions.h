#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <string_view>

#include "text/jinja/builtins.h"

namespace wayra::jinja {

using Clock = std::function<std::chrono::system_clock::time_point()>;

// The global functions of Jinja and of transformers, with the state that they keep for one rendering.
class Functions {
 public:
  explicit Functions(Clock clock) : clock_(std::move(clock)) {}

  static bool exists(std::string_view name);
  Value call(std::string_view name, Arguments arguments);

 private:
  Clock clock_;
  std::deque<Dict> namespaces_;
};

}  // namespace wayra::jinja
