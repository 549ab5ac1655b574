#pragma once

#include <CLI/CLI.hpp>
#include <filesystem>
#include <string>

namespace wayra::cli {

// The flags that name a model: -m or -hf.
struct ModelFlags {
  std::string path;
  std::string repository;

  // This object must outlive the parse.
  void add_to(CLI::App& command);

  // What open_model_file takes. Downloads first if asked to. Naming no model is wrong usage.
  std::filesystem::path resolve() const;
};

}  // namespace wayra::cli
