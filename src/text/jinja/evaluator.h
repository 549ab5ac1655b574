#pragma once

#include "text/jinja/functions.h"
#include "text/jinja/syntax.h"

namespace wayra::jinja {

// Spends the thread's Budget. Throws an Error that starts with "line N: ".
Text render(const Template& parsed, const Dict& variables, const Clock& clock);

}  // namespace wayra::jinja
