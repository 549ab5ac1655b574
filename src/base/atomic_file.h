#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "base/descriptor.h"

namespace wayra {

// An output file that appears under its name whole or not at all. Until `commit`, an older file of that name is
// untouched, and whoever has it open or mapped keeps its old contents even afterwards.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Fails now, rather than after minutes of work, if the disk has no room for `bytes` more.
  void require_space(size_t bytes) const;

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;  // empty while the file has no name
  Descriptor file_;
};

}  // namespace wayra
