#include "text/jinja/strings.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/unicode.h"

namespace wayra::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;

void add_part(std::vector<Text>& parts, const Text& text, size_t start, size_t end) {
  Budget::spend_memory(sizeof(Text));
  parts.push_back(text.substr(start, end - start));
}

std::string reversed(std::string_view text) {
  Budget::spend_scan(text.size());
  return {text.rbegin(), text.rend()};
}

// Reversed by characters, so that it is still UTF-8.
Text mirrored(const Text& text) {
  Budget::spend_steps(text.size());
  Text result;
  for (size_t end = text.size(); end > 0; end = text.size() - result.size()) {
    const size_t size = character_before(text.view(), end).size;
    result.append(text.substr(end - size, size));
  }
  return result;
}

std::vector<Text> split_at_spaces(const Text& text, int64_t limit) {
  const std::string_view view = text.view();
  Budget::spend_steps(view.size());
  std::vector<Text> parts;
  for (size_t start = skip_spaces(view, 0); start < view.size(); --limit) {
    size_t end = limit == 0 ? view.size() : start;
    while (end < view.size() && !is_space(character_at(view, end).code)) end += character_at(view, end).size;
    add_part(parts, text, start, end);
    start = skip_spaces(view, end);
  }
  return parts;
}

bool has_case(char32_t code) { return is_upper(code) || is_lower(code); }

bool becomes_upper(Case wanted, std::optional<char32_t> previous) {
  if (wanted == Case::lower) return false;
  if (wanted == Case::upper || !previous) return true;
  if (wanted == Case::title) return !has_case(*previous);
  return wanted == Case::words && (is_space(*previous) || std::u32string_view(U"-({[<").find(*previous) != kNone);
}

std::string_view html_entity(char byte) {
  switch (byte) {
    case '&':
      return "&amp;";
    case '<':
      return "&lt;";
    case '>':
      return "&gt;";
    case '"':
      return "&#34;";
    case '\'':
      return "&#39;";
    default:
      return "";
  }
}

}  // namespace

size_t find(std::string_view text, std::string_view needle, size_t start) {
  // Unlike std::string_view::find, memmem is linear at worst.
  const void* found = memmem(text.data() + start, text.size() - start, needle.data(), needle.size());
  const size_t end = found != nullptr ? static_cast<const char*>(found) - text.data() : text.size();
  Budget::spend_scan(end - start + needle.size());
  return found != nullptr ? end : kNone;
}

size_t find_last(std::string_view text, std::string_view needle) {
  const size_t from_end = find(reversed(text), reversed(needle));
  return from_end == kNone ? kNone : text.size() - from_end - needle.size();
}

Text strip(const Text& text, Side side, std::optional<std::string_view> characters) {
  std::string_view rest = text.view();
  const auto strips = [&](size_t at, Character character) {
    Budget::spend_steps(1);
    return characters ? find(*characters, rest.substr(at, character.size)) != kNone : is_space(character.code);
  };
  while (side != Side::left && !rest.empty()) {
    const Character last = character_before(rest, rest.size());
    if (!strips(rest.size() - last.size, last)) break;
    rest.remove_suffix(last.size);
  }
  size_t start = 0;
  while (side != Side::right && start < rest.size()) {
    const Character first = character_at(rest, start);
    if (!strips(start, first)) break;
    start += first.size;
  }
  return text.substr(start, rest.size() - start);
}

std::vector<Text> split(const Text& text, std::optional<std::string_view> separator, int64_t limit) {
  limit = std::max<int64_t>(limit, -1);
  if (!separator) return split_at_spaces(text, limit);
  require(!separator->empty(), "cannot split at an empty separator");
  std::vector<Text> parts;
  size_t start = 0;
  for (size_t end = 0; limit != 0 && (end = find(text.view(), *separator, start)) != kNone; --limit) {
    add_part(parts, text, start, end);
    start = end + separator->size();
  }
  add_part(parts, text, start, text.size());
  return parts;
}

std::vector<Text> split_from_right(const Text& text, std::optional<std::string_view> separator, int64_t limit) {
  const Text mirrored_separator = mirrored(Text(separator.value_or(""), Origin::data));
  if (separator) separator = mirrored_separator.view();
  std::vector<Text> parts = split(mirrored(text), separator, limit);
  std::ranges::reverse(parts);
  for (Text& part : parts) part = mirrored(part);
  return parts;
}

std::vector<Text> split_lines(const Text& text, bool keep_ends) {
  const std::string_view view = text.view();
  Budget::spend_steps(view.size() / 4);
  std::vector<Text> lines;
  size_t start = 0;
  for (size_t at = 0; at < view.size();) {
    const Character character = character_at(view, at);
    const size_t next = at + (character.code == '\r' && view.substr(at).starts_with("\r\n") ? 2 : character.size);
    if (is_line_break(character.code)) {
      add_part(lines, text, start, keep_ends ? next : at);
      start = next;
    }
    at = next;
  }
  if (start < view.size()) add_part(lines, text, start, view.size());
  return lines;
}

std::vector<Text> split_characters(const Text& text) {
  std::vector<Text> characters;
  for (size_t at = 0; at < text.size(); at += characters.back().size()) {
    add_part(characters, text, at, at + character_at(text.view(), at).size);
  }
  return characters;
}

Text replace(const Text& text, std::string_view old, const Text& replacement, int64_t limit) {
  std::vector<Text> parts;
  if (old.empty()) {  // matches before and after each character
    parts.emplace_back();
    size_t at = 0;
    for (limit = std::max<int64_t>(limit, -1); limit != 0 && limit != 1 && at < text.size(); --limit) {
      add_part(parts, text, at, at + character_at(text.view(), at).size);
      at += parts.back().size();
    }
    if (limit == 0) return text;
    add_part(parts, text, at, text.size());
  } else {
    parts = split(text, old, limit);
  }
  if (parts.size() == 1) return parts[0];
  Text result;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) result.append(replacement);
    result.append(parts[i]);
  }
  return result;
}

Text change_case(const Text& text, Case wanted) {
  const std::string_view view = text.view();
  Budget::spend_steps(2 * view.size());
  Text result;
  std::optional<char32_t> previous;
  for (size_t at = 0; at < view.size();) {
    const auto [code, size] = character_at(view, at);
    const size_t next = at + size;
    std::string changed = becomes_upper(wanted, previous) ? to_upper(code) : to_lower(code);
    if (changed == "σ" && code == U'Σ' && previous && has_case(*previous) &&
        (next == view.size() || !has_case(character_at(view, next).code))) {
      changed = "ς";  // the form that ends a word
    }
    result.append(changed, text.origin_at(at));
    previous = code;
    at = next;
  }
  return result;
}

Text escape_html(const Text& text) {
  if (text.markup) return text;
  Budget::spend_steps(text.size());
  Text result;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view entity = html_entity(text.view()[at]);
    result.append(entity.empty() ? text.view().substr(at, 1) : entity, text.origin_at(at));
  }
  result.markup = true;
  return result;
}

}  // namespace wayra::jinja
