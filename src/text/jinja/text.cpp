#include "text/jinja/text.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/limits.h"

namespace wayra::jinja {

Text::Text(std::string_view bytes, Origin origin) { append(bytes, origin); }

Text Text::literal(std::string_view bytes) {
  Text text(bytes, Origin::trusted);
  if (text.buffer_) text.buffer_->frozen = true;
  return text;
}

Text Text::substr(size_t start, size_t count) const {
  start = std::min(start, size());
  Text part;
  part.buffer_ = buffer_;
  part.offset_ = static_cast<uint32_t>(offset_ + start);
  part.size_ = static_cast<uint32_t>(std::min(count, size() - start));
  return part;
}

std::string_view Text::origins() const {
  return buffer_ ? std::string_view(buffer_->origins).substr(offset_, size_) : "";
}

Origin Text::origin() const {
  Budget::spend_scan(size_);
  return origins().find(static_cast<char>(Origin::data)) == std::string_view::npos ? Origin::trusted : Origin::data;
}

PromptText Text::spans() const {
  PromptText spans;
  for (size_t start = 0; start < size_;) {
    const bool trusted = origin_at(start) == Origin::trusted;
    const auto other = static_cast<char>(trusted ? Origin::data : Origin::trusted);
    const size_t end = std::min(origins().find(other, start), size());
    spans.push_back({std::string(view().substr(start, end - start)), trusted});
    start = end;
  }
  return spans;
}

void Text::prepare_append(size_t count) {
  require(size_ + count <= kMaxTextBytes, "a string or the output is longer than {} MiB", kMaxTextBytes >> 20);
  Budget::spend_memory(2 * count);
  if (buffer_ && !buffer_->frozen && offset_ + size_ == buffer_->bytes.size()) return;
  Budget::spend_memory(sizeof(Buffer) + 2 * size());
  buffer_ = std::make_shared<Buffer>(Buffer{std::string(view()), std::string(origins())});
  offset_ = 0;
}

void Text::append(const Text& other) {
  if (other.empty()) return;
  prepare_append(other.size());
  buffer_->bytes.append(other.view());
  buffer_->origins.append(other.origins());
  size_ += other.size_;
}

void Text::append(std::string_view bytes, Origin origin) {
  if (bytes.empty()) return;
  prepare_append(bytes.size());
  buffer_->bytes.append(bytes);
  buffer_->origins.append(bytes.size(), static_cast<char>(origin));
  size_ += static_cast<uint32_t>(bytes.size());
}

}  // namespace wayra::jinja
