#include "cli/model_flags.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/printable.h"
#include "base/units.h"
#include "cli/help.h"
#include "cli/progress_line.h"
#include "hub/download.h"

namespace wayra::cli {

void ModelFlags::add_to(CLI::App& command) {
  begin_group(command, "Model");
  CLI::Option* local =
      command.add_option("-m,--model", path, "A GGUF file, the first of its splits, or a Hugging Face folder");
  add_hub_to(command);
  local->type_name("PATH")->excludes("--hf");
}

void ModelFlags::add_hub_to(CLI::App& command) {
  CLI::Option* name =
      command.add_option("--hf,--hfr,--hf-repo", repository, "A model on Hugging Face: owner/name[:quant]");
  name->type_name("NAME");
  command.add_option("--hff,--hf-file", file, "Which of its GGUF files")->type_name("FILE")->needs(name);
  add_hub_settings(command);
}

void add_hub_settings(CLI::App& command) {
  const auto set_token = [](const std::string& token) { setenv("HF_TOKEN", token.c_str(), 1); };
  command.add_option_function<std::string>("--hft,--hf-token", set_token, "An access token (default: $HF_TOKEN)");
  command.add_flag_callback("--offline", [] { setenv("HF_HUB_OFFLINE", "1", 1); }, "Use only what is downloaded");
}

std::filesystem::path ModelFlags::resolve() const {
  std::error_code unreadable;  // open_model_file says why
  const bool may_be_a_name = std::ranges::count(path, '/') == 1 && !path.starts_with('.') && !path.ends_with(".gguf");
  require(!may_be_a_name || std::filesystem::exists(path, unreadable) || unreadable,
          "there is no file or folder {}; -hf takes the name of a model on Hugging Face", path);
  if (!path.empty()) return path;
  if (repository.empty()) throw CLI::RequiredError("-m or -hf");
  const std::string name =
      file.empty() ? repository : repository.substr(0, repository.find(':')) + ":" + file.substr(file.rfind('/') + 1);
  ProgressLine line(true);
  return hub::download_model(name, [&](const hub::Progress& progress) {
    const auto total = static_cast<double>(progress.total);
    line.show("downloading " + printable(progress.file) + " (" + in_binary_units(total) + ")",
              total > 0 ? static_cast<double>(progress.done) / total : 1);
  });
}

}  // namespace wayra::cli
