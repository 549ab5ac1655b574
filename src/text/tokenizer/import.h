#pragma once

#include <cstdint>
#include <filesystem>

#include "formats/metadata.h"

namespace wayra {

// Sets the tokenizer.ggml.* keys and tokenizer.chat_template from a Hugging Face folder's tokenizer.json and the
// configuration beside it. The vocabulary is padded to `vocabulary_rows` entries; 0 leaves it as it is.
void import_tokenizer(const std::filesystem::path& folder, int64_t vocabulary_rows, Metadata& metadata);

}  // namespace wayra
