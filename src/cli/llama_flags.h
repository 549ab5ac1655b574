#pragma once

#include <CLI/CLI.hpp>

namespace wayra::cli {

// Adds, out of sight, those of llama.cpp's flags that `command` does not have by now. One that tunes something Wayra
// decides itself is accepted. One that would change results is wrong usage, unless its value switches it off.
void add_llama_flags(CLI::App& command);

}  // namespace wayra::cli
