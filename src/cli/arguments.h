#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

namespace wayra::cli {

// Rewrites a command line as llama.cpp's users write it into what CLI11 parses, the last word first. For `serve` that
// includes the LLAMA_ARG_* variables. An unknown command or flag is a CLI::ValidationError.
std::vector<std::string> arguments_to_parse(const CLI::App& app, std::vector<std::string> words);

}  // namespace wayra::cli
