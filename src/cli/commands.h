#pragma once

#include <CLI/CLI.hpp>

namespace wayra::cli {

// Each adds a subcommand whose callback does the work. Wrong usage throws a CLI::Error, a failure a wayra::Error.
// Declare a flag such as -dev as "--dev": either spelling is accepted.
void add_run(CLI::App& app);
void add_serve(CLI::App& app);
void add_bench(CLI::App& app);
void add_tokenize(CLI::App& app);
void add_quantize(CLI::App& app);
void add_download(CLI::App& app);
void add_perplexity(CLI::App& app);
void add_inspect(CLI::App& app);
void add_devices(CLI::App& app);
void add_ops(CLI::App& app);

void list_devices();  // on stdout

}  // namespace wayra::cli
