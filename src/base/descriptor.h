#pragma once

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace wayra {

// Owns a file descriptor, or the -1 of a failed `open`.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) ::close(number_);
  }

  bool valid() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

// Checks a call that sets errno: "cannot open model.gguf: Permission denied".
inline void require_system(bool succeeded, std::string_view action, const std::filesystem::path& path) {
  if (!succeeded) fail("cannot {} {}: {}", action, path.native(), std::generic_category().message(errno));
}

}  // namespace wayra
