#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace wayra {

// Text from a file, made safe for a terminal: control characters and invalid UTF-8 are escaped, and "..." stands for
// whatever follows the first `max_bytes`.
std::string printable(std::string_view text, size_t max_bytes = 200);

}  // namespace wayra
