#pragma once

#include <CLI/CLI.hpp>
#include <string_view>

namespace wayra::cli {

// Adds, out of sight, those of llama.cpp's flags that `command` does not have by now. One that tunes something Wayra
// decides itself is accepted. One that would change results is wrong usage, unless its value switches it off.
void add_llama_flags(CLI::App& command);

// Accepts these options, named with commas between them, and does nothing with their values.
void add_ignored_options(CLI::App& command, std::string_view names);

}  // namespace wayra::cli
