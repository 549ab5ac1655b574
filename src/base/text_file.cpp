#include "base/text_file.h"

#include <fcntl.h>

#include <array>

#include "base/descriptor.h"

namespace wayra {
namespace {

// By its byte order mark, or without one, by two Latin letters with their zero bytes.
bool is_utf16(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) return true;
  const auto zero = [&](size_t index) { return text[index] == '\0'; };
  return text.size() >= 4 && zero(0) != zero(1) && zero(0) == zero(2) && zero(1) == zero(3);
}

}  // namespace

std::string read_text_file(const std::filesystem::path& path, size_t max_bytes) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  require_system(file.valid(), "open", path);
  return read_text(file.get(), path, max_bytes);
}

std::string read_model_text(const std::filesystem::path& path) {
  std::error_code unreadable;  // opening it says why
  require(!std::filesystem::is_other(path, unreadable), "{} is not a regular file", path.native());
  return read_text_file(path, kMaxModelTextBytes);
}

std::string read_text(int descriptor, const std::filesystem::path& path, size_t max_bytes) {
  std::string text;
  std::array<char, 1 << 16> chunk;
  while (const ssize_t count = ::read(descriptor, chunk.data(), chunk.size())) {
    if (count < 0 && errno == EINTR) continue;
    require_system(count > 0, "read", path);
    text.append(chunk.data(), static_cast<size_t>(count));
    require(text.size() <= max_bytes, "{} is longer than the limit of {} bytes", path.native(), max_bytes);
  }
  require(!is_utf16(text), "{} is UTF-16 text; save it as UTF-8", path.native());
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

}  // namespace wayra
