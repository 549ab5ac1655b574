#include "hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <functional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "base/atomic_file.h"
#include "base/text_file.h"

namespace wayra::hub {

namespace fs = std::filesystem;

Cache::Cache(const fs::path& root, std::string repository) {
  const std::string name = "models--" + repository.replace(repository.find('/'), 1, "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

std::string Cache::main_commit() const {
  const fs::path reference = folder_ / "refs" / "main";
  std::error_code ignored;
  if (!fs::is_regular_file(reference, ignored)) return "";
  const std::string text = read_text_file(reference);
  return text.substr(0, text.find_first_of("\r\n"));
}

std::optional<fs::path> Cache::find(const std::string& quant) const {
  const std::string main = main_commit();
  std::vector<std::pair<fs::file_time_type, std::string>> snapshots;
  std::error_code ignored;
  for (const fs::directory_entry& snapshot : fs::directory_iterator(folder_ / "snapshots", ignored)) {
    const std::string commit = snapshot.path().filename();
    snapshots.emplace_back(commit == main ? fs::file_time_type::max() : snapshot.last_write_time(ignored), commit);
  }
  std::ranges::sort(snapshots, std::greater());
  for (const auto& [time, commit] : snapshots) {
    if (std::optional<fs::path> found = find_in(commit, quant)) return found;
  }
  return std::nullopt;
}

std::optional<fs::path> Cache::find_in(const std::string& commit, const std::string& quant) const {
  const fs::path snapshot = folder_ / "snapshots" / commit;
  std::set<std::string> names;
  std::error_code ignored;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(snapshot, ignored)) {
    if (file.is_regular_file(ignored)) names.insert(file.path().lexically_relative(snapshot));
  }
  try {
    return entry(commit, select_files(names, quant, [&](const std::string& name) { return snapshot / name; }));
  } catch (const Error&) {
    return std::nullopt;  // a snapshot holds only the files that someone asked for
  }
}

fs::path Cache::entry(const std::string& commit, const Selection& selection) const {
  return selection.entry.empty() ? folder_ / "snapshots" / commit : in_snapshot(commit, selection.entry);
}

fs::path Cache::in_snapshot(const std::string& commit, const std::string& name) const {
  return folder_ / "snapshots" / commit / name;
}

fs::path Cache::blob(const RemoteFile& file) const { return folder_ / "blobs" / file.hash; }

Descriptor Cache::lock(const RemoteFile& file, const std::function<void()>& while_waiting) const {
  constexpr std::chrono::milliseconds kPollInterval{100};
  const fs::path path = locks_ / (file.hash + ".lock");
  create_parent(path);
  while (true) {
    Descriptor lock(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664));
    require_system(lock.valid(), "open", path);
    while (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
      require_system(errno == EWOULDBLOCK, "lock", path);
      if (while_waiting) while_waiting();
      std::this_thread::sleep_for(kPollInterval);
    }
    struct stat status{};
    require_system(::fstat(lock.get(), &status) == 0, "lock", path);
    if (status.st_nlink > 0) return lock;  // or else its last holder removed it, and it excludes no one
  }
}

void Cache::link(const std::string& commit, const RemoteFile& file) const {
  const fs::path path = in_snapshot(commit, file.name);
  if (has_size(path, file.size)) return;
  const Descriptor held = lock(file);
  if (has_size(path, file.size)) return;
  create_parent(path);
  ::unlink(path.c_str());
  require_system(::symlink(blob(file).lexically_relative(path.parent_path()).c_str(), path.c_str()) == 0,
                 "create the link", path);
}

void Cache::set_main(const std::string& commit) const {
  if (main_commit() == commit) return;  // so that a read-only cache works
  const fs::path path = folder_ / "refs" / "main";
  create_parent(path);
  AtomicFile reference(path);
  reference.write(std::as_bytes(std::span(commit)));
  reference.commit();
}

fs::path incomplete(const fs::path& blob) { return blob.native() + ".incomplete"; }

bool has_size(const fs::path& path, uint64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == size && !error;
}

void create_parent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  require(!error, "cannot create {}: {}; HF_HOME chooses where downloads go", path.parent_path().native(),
          error.message());
}

}  // namespace wayra::hub
