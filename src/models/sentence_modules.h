#pragma once

#include <filesystem>
#include <optional>

#include "models/pooling.h"

namespace wayra {

// What sentence-transformers does with a model's rows.
struct SentenceModules {
  Pooling pooling = Pooling::none;
  bool normalized = false;
};

// Nothing for a folder with no modules.json. A module that is not implemented is an error.
std::optional<SentenceModules> read_sentence_modules(const std::filesystem::path& folder);

}  // namespace wayra
