#include "cli/model_flags.h"

#include "base/printable.h"
#include "base/units.h"
#include "cli/progress_line.h"
#include "hub/download.h"

namespace wayra::cli {

void ModelFlags::add_to(CLI::App& command) {
  CLI::Option* local =
      command.add_option("-m,--model", path, "A GGUF file, the first of its splits, or a Hugging Face folder");
  command.add_option("--hf,--hfr,--hf-repo", repository, "A model to download from Hugging Face: owner/name[:quant]")
      ->excludes(local);
}

std::filesystem::path ModelFlags::resolve() const {
  if (!path.empty()) return path;
  if (repository.empty()) throw CLI::RequiredError("-m or -hf");
  ProgressLine line(true);
  return hub::download_model(repository, [&](const hub::Progress& progress) {
    const auto total = static_cast<double>(progress.total);
    line.show("downloading " + printable(progress.file) + " (" + in_binary_units(total) + ")",
              total > 0 ? static_cast<double>(progress.done) / total : 1);
  });
}

}  // namespace wayra::cli
