#pragma once

#include <CLI/CLI.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/model_flags.h"
#include "engine/model_loader.h"
#include "text/tokenizer/tokenizer.h"

namespace wayra::cli {

// It must outlive the engine that is given its options, and the device must outlive it.
struct Speculation {
  std::unique_ptr<Model> draft;
  SpeculationOptions options;
};

struct SpeculationFlags {
  ModelFlags draft;
  std::vector<std::string> types;
  bool default_type = false;
  SpeculationOptions options;

  // This object must outlive the parse. Call it before add_llama_flags.
  void add_to(CLI::App& command);

  // Loads the draft model, if there is one. Throws an Error if its tokens are not those of `tokenizer`.
  Speculation load(const Tokenizer& tokenizer, ModelLoader& loader) const;
};

}  // namespace wayra::cli
