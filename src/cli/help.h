#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace wayra::cli {

// Lays help out with flags spelled as in llama.cpp. Commands that are added later take it over.
void set_help_format(CLI::App& app);

// The flags that are added from here on are listed under this heading.
inline void begin_group(CLI::App& command, const std::string& heading) { command.option_defaults()->group(heading); }

}  // namespace wayra::cli
