#include "parts.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/error.h"

namespace wayra::fuzz {
namespace {

namespace fs = std::filesystem;

struct TemporaryFolder {
  TemporaryFolder() {
    std::string pattern = fs::temp_directory_path() / "wayra-fuzz-XXXXXX";
    if (::mkdtemp(pattern.data()) == nullptr) std::abort();
    path = pattern;
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path;
};

}  // namespace

std::vector<std::string_view> split_parts(std::string_view input, size_t count) {
  constexpr std::string_view kRule = "\n---\n";
  std::vector<std::string_view> parts;
  while (parts.size() + 1 < count) {
    parts.push_back(input.substr(0, input.find(kRule)));
    input.remove_prefix(std::min(input.size(), parts.back().size() + kRule.size()));
  }
  parts.push_back(input);
  return parts;
}

const fs::path& folder_with(std::span<const std::string_view> names, std::span<const std::string_view> parts) {
  static const TemporaryFolder folder;
  for (size_t index = 0; index < names.size(); ++index) {
    const fs::path path = folder.path / names[index];
    fs::remove(path);
    if (parts[index].empty()) continue;
    fs::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << parts[index];
  }
  return folder.path;
}

}  // namespace wayra::fuzz
