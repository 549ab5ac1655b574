#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

namespace wayra {

// A whole regular file, mapped for reading.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::span<const std::byte> bytes_;
};

// Starts to read these pages of a MappedFile from disk, unless they are cached. It does not wait for them.
void request_pages(std::span<const std::byte> bytes);

// Whether a few pages, from all over this part of a MappedFile, are in the page cache.
bool seems_cached(std::span<const std::byte> bytes);

// Stops the pages that lie wholly within `bytes` from counting as this process's memory. They stay in the page cache
// and stay readable. `bytes` must be part of a MappedFile: other memory would lose its contents.
void drop_resident_pages(std::span<const std::byte> bytes);

}  // namespace wayra
