#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

#include "base/atomic_file.h"
#include "formats/model_file.h"

namespace wayra {

// Writes a GGUF file of version 3 from front to back. It appears under its name only when `commit` succeeds.
class GgufWriter {
 public:
  // Only the names, types and shapes of `tensors` are read.
  GgufWriter(const std::filesystem::path& path, const Metadata& metadata, std::span<const HostTensor> tensors);

  // Takes the tensors' bytes in order, in pieces of any size.
  void write(std::span<const std::byte> bytes);

  void commit();

 private:
  AtomicFile file_;
  std::vector<std::byte> padding_;  // as many zeros as the alignment
  std::vector<size_t> sizes_;       // of the tensors
  size_t current_ = 0;              // the tensor being written
  size_t written_ = 0;              // of its bytes
};

}  // namespace wayra
