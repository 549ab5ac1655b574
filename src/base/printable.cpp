#include "base/printable.h"

#include <fmt/format.h>

namespace wayra {

std::string printable(std::string_view text, size_t max_bytes) {
  const std::string quoted = fmt::format("{:?}", text.substr(0, max_bytes));
  return quoted.substr(1, quoted.size() - 2) + (text.size() > max_bytes ? "..." : "");
}

}  // namespace wayra
