#pragma once

#include <memory>
#include <string_view>

#include "text/jinja/syntax.h"

namespace wayra::jinja {

// Throws an Error that starts with "line N: ", unless the source as a whole is too long.
std::shared_ptr<const Template> parse(std::string_view source);

}  // namespace wayra::jinja
