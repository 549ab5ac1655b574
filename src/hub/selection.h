#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace wayra::hub {

// `owner/name[:quant]`
struct Spec {
  std::string repository;
  std::string quant;

  static Spec parse(std::string_view text);
};

struct Selection {
  std::vector<std::string> files;
  std::string entry;  // what to load: the first GGUF file, or empty for the folder
};

// Gives a local path for one of the repository's files.
using FileOpener = std::function<std::filesystem::path(const std::string& name)>;

// The files that make up the model, all of them among `names`. Throws an error that says what there is instead.
Selection select_files(const std::set<std::string>& names, const std::string& quant, const FileOpener& open);

}  // namespace wayra::hub
