#include "cli/model_flags.h"

namespace wayra::cli {

void ModelFlags::add_to(CLI::App& command) {
  command.add_option("-m,--model", path, "A GGUF file, the first of its splits, or a Hugging Face folder");
}

std::filesystem::path ModelFlags::resolve() const {
  if (path.empty()) throw CLI::RequiredError("-m or -hf");
  return path;
}

}  // namespace wayra::cli
