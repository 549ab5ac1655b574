#include <fmt/format.h>

#include <memory>

#include "cli/commands.h"
#include "cli/model_flags.h"

namespace wayra::cli {

void add_download(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("download", "Fetch a model from Hugging Face, and print its path");
  const auto flags = std::make_shared<ModelFlags>();
  flags->add_hub_to(command);
  command.get_option("--hf")->required();
  command.callback([flags] { fmt::print("{}\n", flags->resolve().string()); });
}

}  // namespace wayra::cli
