#include "base/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <cstdio>
#include <random>

namespace wayra {
namespace {

constexpr mode_t kPermissions = 0666;  // less the umask

std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

std::filesystem::path temporary_name_beside(const std::filesystem::path& path) {
  std::random_device random;
  return folder_of(path) / fmt::format("wayra-{:08x}{:08x}.partial", random(), random());
}

std::string link_in_proc(const Descriptor& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

// A file with no name vanishes with its process, however that ends. Not every file system has them, and naming one
// needs /proc.
Descriptor open_nameless([[maybe_unused]] const std::filesystem::path& folder) {
#ifdef O_TMPFILE
  Descriptor file(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kPermissions));
  if (file.valid() && ::access(link_in_proc(file).c_str(), F_OK) == 0) return file;
#endif
  return Descriptor();
}

}  // namespace

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  require(path_.has_filename(), "cannot write \"{}\": it is not the name of a file", path_.native());
  struct stat status{};
  const bool exists = ::stat(path_.c_str(), &status) == 0;
  require_system(exists || errno == ENOENT, "write", path_);
  require(!exists || S_ISREG(status.st_mode), "cannot write {}: it exists and is not a regular file", path_.native());
  file_ = open_nameless(folder_of(path_));
  if (file_.valid()) return;
  temporary_ = temporary_name_beside(path_);
  file_ = Descriptor(::open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kPermissions));
  require_system(file_.valid(), "write", path_);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::require_space(size_t bytes) const {
  struct statvfs disk{};
  // Some network file systems report no size at all.
  if (::fstatvfs(file_.get(), &disk) != 0 || disk.f_blocks == 0) return;
  const size_t room = disk.f_bavail * disk.f_frsize;
  require(bytes <= room, "cannot write {}: it needs {} bytes but its disk has {} free", path_.native(), bytes, room);
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    require_system(count > 0, "write", path_);
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
}

void AtomicFile::commit() {
  // Otherwise a power cut could leave the name on a file whose data never reached the disk.
  require_system(::fsync(file_.get()) == 0, "write", path_);
  if (temporary_.empty()) {
    // A link cannot replace a file, so the file gets a passing name first.
    temporary_ = temporary_name_beside(path_);
    const std::string link = link_in_proc(file_);
    require_system(::linkat(AT_FDCWD, link.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0, "write",
                   path_);
  }
  require_system(std::rename(temporary_.c_str(), path_.c_str()) == 0, "write", path_);
  temporary_.clear();
}

}  // namespace wayra
