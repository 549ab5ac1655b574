#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdint>

#include "base/descriptor.h"
#include "base/portable.h"

namespace wayra {

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Opening a pipe would otherwise wait for a writer.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  require_system(file.valid() && ::fstat(file.get(), &status) == 0, "open", path);
  require(S_ISREG(status.st_mode), "{} is {}, not a regular file", path.native(),
          S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  require_system(address != MAP_FAILED, "map", path);
  bytes_ = {static_cast<const std::byte*>(address), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void request_pages(std::span<const std::byte> bytes) {
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  ::madvise(const_cast<std::byte*>(bytes.data()) - lead, bytes.size() + lead, MADV_WILLNEED);
}

bool seems_cached(std::span<const std::byte> bytes) {
  constexpr size_t kSamples = 8;
  const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  for (size_t sample = 0; sample < kSamples; ++sample) {
    auto* byte = const_cast<std::byte*>(bytes.data()) + (2 * sample + 1) * bytes.size() / (2 * kSamples);
    unsigned char state = 0;
    if (::mincore(byte - reinterpret_cast<uintptr_t>(byte) % page, 1, &state) != 0 || state % 2 == 0) return false;
  }
  return true;
}

void drop_resident_pages(std::span<const std::byte> bytes) {
  const auto page = static_cast<uintptr_t>(::sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<uintptr_t>(bytes.data());
  const size_t lead = round_up(address, page) - address;
  if (bytes.size() < lead + page) return;
  ::madvise(const_cast<std::byte*>(bytes.data()) + lead, (bytes.size() - lead) / page * page, MADV_DONTNEED);
}

}  // namespace wayra
