#pragma once

#include "text/jinja/builtins.h"
#include "text/jinja/value.h"

namespace wayra::jinja {

// Python's `pattern % values`.
Text format_with_percent(const Text& pattern, const Value& values);
// Python's `pattern.format(...)`.
Text format_with_braces(const Text& pattern, const Arguments& arguments);

}  // namespace wayra::jinja
