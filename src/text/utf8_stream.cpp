#include "text/utf8_stream.h"

#include <cstdint>
#include <utility>

namespace wayra {
namespace {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

struct Sequence {
  enum class State : uint8_t { kWhole, kInvalid, kUnfinished };

  size_t size;
  State state;
};

// The longest start of `bytes` that could begin a character. Unicode recommends one U+FFFD for each such run, and
// utf8proc does not report it.
Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {1, Sequence::State::kWhole};
  if (lead < 0xC2 || lead > 0xF4) return {1, Sequence::State::kInvalid};

  size_t size = 2;
  if (lead >= 0xE0) size = lead >= 0xF0 ? 4 : 3;
  // The second byte rules out overlong forms, surrogates and code points past U+10FFFF.
  uint8_t low = 0x80;
  uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF4) high = 0x8F;
  for (size_t i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (i == bytes.size()) return {i, Sequence::State::kUnfinished};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < low || byte > high) return {i, Sequence::State::kInvalid};
  }
  return {size, Sequence::State::kWhole};
}

size_t valid_prefix_size(std::string_view bytes) {
  size_t size = 0;
  while (size < bytes.size()) {
    const Sequence next = first_sequence(bytes.substr(size));
    if (next.state != Sequence::State::kWhole) break;
    size += next.size;
  }
  return size;
}

}  // namespace

std::string Utf8Stream::push(std::string_view bytes) {
  const std::string pending = std::exchange(held_, {}).append(bytes);
  std::string text;
  for (std::string_view rest = pending;;) {
    const size_t valid = valid_prefix_size(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty()) return text;

    const Sequence next = first_sequence(rest);
    if (next.state == Sequence::State::kUnfinished) {
      held_ = rest;
      return text;
    }
    text += kReplacement;
    rest.remove_prefix(next.size);
  }
}

std::string Utf8Stream::finish() { return std::string(std::exchange(held_, {}).empty() ? "" : kReplacement); }

bool is_valid_utf8(std::string_view bytes) { return valid_prefix_size(bytes) == bytes.size(); }

std::string to_valid_utf8(std::string_view bytes) {
  Utf8Stream stream;
  std::string text = stream.push(bytes);
  text += stream.finish();
  return text;
}

}  // namespace wayra
