#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "text/prompt_text.h"

namespace wayra::jinja {

enum class Origin : uint8_t { data, trusted };

// A string that knows the origin of each of its bytes. Copies and substrings share one buffer. Appending to the text
// that ends a buffer extends it in place, which the others cannot see, so `ns.x = ns.x + more` in a loop is linear.
class Text {
 public:
  Text() = default;
  Text(std::string_view bytes, Origin origin);
  // Trusted, and never extended in place: threads may share it, and its view stays valid.
  static Text literal(std::string_view bytes);

  // Valid until a text that shares the buffer is appended to.
  std::string_view view() const { return buffer_ ? std::string_view(buffer_->bytes.data() + offset_, size_) : ""; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Text substr(size_t start, size_t count = std::string_view::npos) const;

  Origin origin_at(size_t index) const { return static_cast<Origin>(buffer_->origins[offset_ + index]); }
  // Trusted only if every byte is.
  Origin origin() const;
  PromptText spans() const;

  void append(const Text& other);
  void append(std::string_view bytes, Origin origin);

  // Set by the `safe` filter. Jinja escapes HTML in whatever is added to such a string, and real templates do that.
  bool markup = false;

 private:
  struct Buffer {
    std::string bytes;
    std::string origins;  // an Origin for each byte
    bool frozen = false;
  };

  std::string_view origins() const;
  void prepare_append(size_t count);

  uint32_t offset_ = 0;
  uint32_t size_ = 0;
  std::shared_ptr<Buffer> buffer_;
};

}  // namespace wayra::jinja
