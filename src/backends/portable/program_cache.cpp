#include "backends/portable/program_cache.h"

#include <array>
#include <cstring>
#include <mutex>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/mapped_file.h"

namespace wayra::portable {
namespace {

// What a file begins with.
using Seal = std::array<uint64_t, 2>;

Seal seal(std::string_view recipe, std::span<const std::byte> program) {
  const std::hash<std::string_view> hash;
  return {hash(recipe), hash({reinterpret_cast<const char*>(program.data()), program.size()})};
}

std::filesystem::path& folder_of_caches() {
  static std::filesystem::path folder;
  return folder;
}

}  // namespace

std::filesystem::path ProgramCache::path_of(std::string_view name) const {
  return folder_ / fmt::format("{:016x}", std::hash<std::string_view>{}(name));
}

std::optional<std::vector<std::byte>> ProgramCache::find(std::string_view name, std::string_view recipe) const {
  if (folder_.empty()) return std::nullopt;
  try {
    const MappedFile file(path_of(name));
    if (file.bytes().size() <= sizeof(Seal)) return std::nullopt;
    const auto program = file.bytes().subspan(sizeof(Seal));
    if (std::memcmp(file.bytes().data(), seal(recipe, program).data(), sizeof(Seal)) != 0) return std::nullopt;
    return std::vector(program.begin(), program.end());
  } catch (const Error&) {
    return std::nullopt;
  }
}

void ProgramCache::store(std::string_view name, std::string_view recipe, std::span<const std::byte> program) const {
  if (folder_.empty()) return;
  try {
    std::filesystem::create_directories(folder_);
    AtomicFile file(path_of(name));
    const Seal first = seal(recipe, program);
    file.write(std::as_bytes(std::span(first)));
    file.write(program);
    file.commit();
  } catch (const std::runtime_error&) {
    return;
  }
}

ProgramCache program_cache(std::string_view api) {
  return ProgramCache(folder_of_caches().empty() ? std::filesystem::path() : folder_of_caches() / api);
}

}  // namespace wayra::portable

// The registry calls this when it loads the module.
extern "C" void wayra_keep_programs_in(const char* folder) {
  static std::once_flag once;
  std::call_once(once, [&] { wayra::portable::folder_of_caches() = folder; });
}
