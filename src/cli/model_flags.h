#pragma once

#include <CLI/CLI.hpp>
#include <filesystem>
#include <string>

namespace wayra::cli {

// The flags that name a model: -m or -hf.
struct ModelFlags {
  std::string path;
  std::string repository, file;

  // This object must outlive the parse.
  void add_to(CLI::App& command);
  void add_hub_to(CLI::App& command);  // all but -m

  // What open_model_file takes. Downloads first if asked to. Naming no model is wrong usage.
  std::filesystem::path resolve() const;
};

// -hft and --offline, which set the variables that downloads read.
void add_hub_settings(CLI::App& command);

}  // namespace wayra::cli
