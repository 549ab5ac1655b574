#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace wayra::portable {

// Compiled programs on disk, a file for each. Any number of processes may share the folder. A folder that cannot be
// read or written costs only the time to compile.
class ProgramCache {
 public:
  explicit ProgramCache(std::filesystem::path folder) : folder_(std::move(folder)) {}  // empty keeps nothing

  // `name` says which program it is, and for which device. `recipe` is all else that its bytes follow from: the source,
  // the options and the compiler's version. An entry that is damaged, or of another recipe, is not found.
  std::optional<std::vector<std::byte>> find(std::string_view name, std::string_view recipe) const;
  void store(std::string_view name, std::string_view recipe, std::span<const std::byte> program) const;

 private:
  std::filesystem::path path_of(std::string_view name) const;

  std::filesystem::path folder_;
};

// The cache of one GPU API: "opencl". See keep_programs_in in device/registry.h.
ProgramCache program_cache(std::string_view api);

}  // namespace wayra::portable
