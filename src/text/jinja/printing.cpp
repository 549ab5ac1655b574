#include "text/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/unicode.h"

namespace wayra::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;

std::string real_repr(double real) {
  if (std::isnan(real)) return "nan";
  std::string digits = fmt::format("{}", real);  // the shortest that reads back, with Python's choice of notation
  if (digits.find_first_of(".en") == kNone) digits += ".0";
  return digits;
}

// The letter that follows a backslash, if `code` is one of `escaped`.
std::string short_escape(char32_t code, std::string_view escaped, std::string_view letters) {
  const size_t at = code < 0x80 ? escaped.find(static_cast<char>(code)) : kNone;
  return at == kNone ? std::string() : std::string{'\\', letters[at]};
}

std::string python_escape(char32_t code, char quote) {
  if (code == static_cast<char32_t>(quote) || code == '\\') return {'\\', static_cast<char>(code)};
  if (is_printable(code)) return "";
  if (std::string escape = short_escape(code, "\n\r\t", "nrt"); !escape.empty()) return escape;
  const auto number = static_cast<uint32_t>(code);
  if (number <= 0xFF) return fmt::format("\\x{:02x}", number);
  return number <= 0xFFFF ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

std::string json_escape(char32_t code, bool ensure_ascii) {
  if (code >= ' ' && code != '"' && code != '\\' && (code < 0x7F || !ensure_ascii)) return "";
  if (std::string escape = short_escape(code, "\"\\\n\r\t\b\f", "\"\\nrtbf"); !escape.empty()) return escape;
  const auto number = static_cast<uint32_t>(code);
  if (number <= 0xFFFF) return fmt::format("\\u{:04x}", number);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((number - 0x10000) >> 10), 0xDC00 + (number & 0x3FF));
}

// Writes JSON if it has a style, and otherwise Python's repr.
class Printer {
 public:
  explicit Printer(const JsonStyle* json) : json_(json) {}

  Text print(const Value& value) && {
    write(value);
    return std::move(out_);
  }

 private:
  void put(std::string_view punctuation) { out_.append(punctuation, Origin::data); }

  void write(const Value& value) {
    Budget::spend_steps(4);
    if (value.is(Kind::string)) {
      write_string(value.text());
    } else if (value.is_number() || value.is(Kind::none)) {
      out_.append(scalar(value), value.origin());
    } else if (value.is(Kind::dict)) {
      write_dict(value.dict());
    } else if (value.is(Kind::list) && value.list().type() == List::Type::list) {
      write_list(value.list(), "[", "]");
    } else if (value.is(Kind::list) && value.list().type() == List::Type::tuple) {
      const std::string_view close = value.list().size() == 1 ? ",)" : ")";
      write_list(value.list(), json_ != nullptr ? "[" : "(", json_ != nullptr ? "]" : close);
    } else {
      write_object(value);
    }
  }

  void write_object(const Value& value) {
    if (json_ != nullptr) value.fail_expected("a value that JSON can hold");
    if (value.is(Kind::name_space)) {
      put("<Namespace ");
      write_dict(value.name_space());
      put(">");
    } else {
      // Python mostly prints an address here, which no prompt can depend on.
      put(value.is(Kind::undefined) ? "Undefined" : fmt::format("<{}>", value.type_name()));
    }
  }

  std::string scalar(const Value& value) const {
    const bool json = json_ != nullptr;
    if (value.is(Kind::none)) return json ? "null" : "None";
    if (value.is(Kind::boolean) && value.truthy()) return json ? "true" : "True";
    if (value.is(Kind::boolean)) return json ? "false" : "False";
    if (value.is(Kind::integer)) return fmt::format("{}", value.integer());
    if (!json || std::isfinite(value.real())) return real_repr(value.real());
    if (std::isnan(value.real())) return "NaN";
    return value.real() > 0 ? "Infinity" : "-Infinity";
  }

  void write_string(const Text& text) {
    const std::string_view view = text.view();
    Budget::spend_steps(view.size() / 2);
    const char quote = json_ != nullptr || (view.find('\'') != kNone && view.find('"') == kNone) ? '"' : '\'';
    put({&quote, 1});
    size_t written = 0;
    for (size_t at = 0; at < view.size();) {
      const auto [code, size] = character_at(view, at);
      const std::string escape = json_ != nullptr ? json_escape(code, json_->ensure_ascii) : python_escape(code, quote);
      if (!escape.empty()) {
        out_.append(text.substr(written, at - written));
        out_.append(escape, text.origin_at(at));
        written = at + size;
      }
      at += size;
    }
    out_.append(text.substr(written));
    put({&quote, 1});
  }

  void break_line(int level) {
    if (json_ == nullptr || !json_->indent) return;
    Budget::spend_steps(level);
    put("\n");
    for (int i = 0; i < level; ++i) out_.append(*json_->indent);
  }

  void start_item(size_t index) {
    if (index > 0) put(json_ != nullptr ? json_->item_separator.view() : ", ");
    break_line(depth_);
  }

  void write_list(const List& list, std::string_view open, std::string_view close) {
    const DepthGuard guard(depth_, kMaxNesting);
    put(open);
    for (size_t i = 0; i < list.size(); ++i) {
      start_item(i);
      write(list[i]);
    }
    if (list.size() > 0) break_line(depth_ - 1);
    put(close);
  }

  void write_dict(const Dict& dict) {
    const DepthGuard guard(depth_, kMaxNesting);  // a namespace may hold itself
    std::vector<const Dict::Entry*> entries;
    for (const Dict::Entry& entry : dict.entries()) entries.push_back(&entry);
    if (json_ != nullptr && json_->sort_keys) {
      std::stable_sort(entries.begin(), entries.end(), [](auto* a, auto* b) { return less(a->first, b->first); });
    }
    put("{");
    for (size_t i = 0; i < entries.size(); ++i) {
      start_item(i);
      write_key(entries[i]->first);
      put(json_ != nullptr ? json_->key_separator.view() : ": ");
      write(entries[i]->second);
    }
    if (!entries.empty()) break_line(depth_ - 1);
    put("}");
  }

  void write_key(const Value& key) {
    if (json_ == nullptr || key.is(Kind::string)) {
      write(key);
      return;
    }
    if (!key.is_number() && !key.is(Kind::none)) key.fail_expected("a key that JSON can hold");
    write_string(Text(scalar(key), key.origin()));
  }

  const JsonStyle* json_;
  Text out_;
  int depth_ = 0;
};

}  // namespace

Text to_text(const Value& value) {
  if (value.is(Kind::string)) return value.text();
  return value.is(Kind::undefined) ? Text() : to_repr(value);
}

Text to_repr(const Value& value) { return Printer(nullptr).print(value); }

Text to_json(const Value& value, const JsonStyle& style) { return Printer(&style).print(value); }

}  // namespace wayra::jinja
