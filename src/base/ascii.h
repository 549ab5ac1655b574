#pragma once

#include <string>
#include <string_view>

namespace wayra {

inline constexpr std::string_view kSpaces = " \t\r\n";

std::string_view trimmed(std::string_view text);

// For names, flags and headers: only A to Z have a case here, whatever the locale.
std::string lower_case(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);

}  // namespace wayra
