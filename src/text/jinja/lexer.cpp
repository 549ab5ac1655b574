#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/jinja/unicode.h"

namespace wayra::jinja {
namespace {

using Type = Token::Type;

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Like Jinja, reads every line ending as \n and drops the last one.
std::string normalize(std::string_view source) {
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() && {
    while (at_ < source_.size()) {
      size_t open = source_.find('{', at_);
      while (open != kNone && !is_one_of(open + 1, "{%#")) open = source_.find('{', open + 1);
      read_data(std::min(open, source_.size()));
      if (open != kNone) read_tag();
    }
    add(Type::end, "", at_);
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void reject(std::string_view problem) const { fail("line {}: {}", line_, problem); }

  bool is_one_of(size_t at, std::string_view bytes) const {
    return at < source_.size() && bytes.find(source_[at]) != kNone;
  }
  bool spells(size_t at, std::string_view text) const { return source_.substr(at).starts_with(text); }

  void move_to(size_t end) {
    line_ += static_cast<int>(std::ranges::count(source_.substr(at_, end - at_), '\n'));
    at_ = end;
  }

  void add(Type type, std::string_view text, size_t end) {
    tokens_.push_back({type, line_, std::string(text)});
    move_to(end);
  }

  // The text up to a tag at `open`, less the white space that the tag strips.
  void read_data(size_t open) {
    std::string_view text = source_.substr(at_, open - at_);
    if (is_one_of(open + 2, "-")) {
      text = text.substr(0, end_without_spaces(text));
    } else if (is_one_of(open + 1, "%#") && !is_one_of(open + 2, "+")) {
      const size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_spaces(text, line_start) == text.size()) text = text.substr(0, line_start);
    }
    if (!text.empty()) add(Type::data, text, open);
    move_to(open);
  }

  size_t after_opening(size_t open) const { return open + (is_one_of(open + 2, "-+") ? 3 : 2); }

  // Where text resumes if `closing`, with or without a sign, stands at `at`.
  size_t after_closing(size_t at, std::string_view closing, bool trims_newline) const {
    if (is_one_of(at, "-") && spells(at + 1, closing)) return skip_spaces(source_, at + 3);
    if (trims_newline && is_one_of(at, "+") && spells(at + 1, closing)) return at + 3;
    if (!spells(at, closing)) return kNone;
    return at + (trims_newline && is_one_of(at + 2, "\n") ? 3 : 2);
  }

  // Where text resumes if the tag at `open` holds `word` alone.
  size_t after_word_tag(size_t open, std::string_view word, bool trims_newline) const {
    const size_t start = skip_spaces(source_, after_opening(open));
    if (!spells(start, word)) return kNone;
    return after_closing(skip_spaces(source_, start + word.size()), "%}", trims_newline);
  }

  void read_tag() {
    if (spells(at_, "{#")) {
      read_comment();
    } else if (spells(at_, "{{")) {
      read_code(Type::print_begin, Type::print_end, "}}");
    } else if (const size_t body = after_word_tag(at_, "raw", false); body != kNone) {
      read_raw(body);
    } else {
      read_code(Type::tag_begin, Type::tag_end, "%}");
    }
  }

  void read_comment() {
    const size_t start = after_opening(at_);
    const size_t close = source_.find("#}", start);
    if (close == kNone) reject("a comment is not closed");
    move_to(after_closing(close > start && is_one_of(close - 1, "-+") ? close - 1 : close, "#}", true));
  }

  void read_raw(size_t body) {
    size_t open = source_.find("{%", body);
    while (open != kNone && after_word_tag(open, "endraw", true) == kNone) open = source_.find("{%", open + 1);
    if (open == kNone) reject("raw has no endraw");
    move_to(body);
    read_data(open);
    move_to(after_word_tag(open, "endraw", true));
  }

  void read_code(Type begin, Type end, std::string_view closing) {
    add(begin, source_.substr(at_, 2), after_opening(at_));
    const int first_line = line_;
    int open_braces = 0;  // in {{ {'a': {}} }}, the first }} closes no tag
    while (true) {
      move_to(skip_spaces(source_, at_));
      require(at_ < source_.size(), "line {}: a tag is not closed with {}", first_line, closing);
      const size_t resume = open_braces > 0 ? kNone : after_closing(at_, closing, end == Type::tag_end);
      if (resume != kNone) {
        add(end, closing, resume);
        return;
      }
      open_braces += int{source_[at_] == '{'} - int{source_[at_] == '}'};
      read_token();
    }
  }

  size_t after_name(size_t at) const {
    while (at < source_.size()) {
      const auto [code, size] = character_at(source_, at);
      if (code != '_' && !is_letter(code) && !is_digit(code)) break;
      at += size;
    }
    return at;
  }

  void read_token() {
    if (is_one_of(at_, "'\"")) {
      read_string();
    } else if (is_one_of(at_, kDigits)) {
      read_number();
    } else if (const size_t end = after_name(at_); end > at_) {
      add(Type::name, source_.substr(at_, end - at_), end);
    } else {
      if (!is_one_of(at_, "+-*/%~[](){}<>=!.:|,")) {
        reject(fmt::format("unexpected character '{}'", to_utf8(character_at(source_, at_).code)));
      }
      const bool doubled = spells(at_, "**") || spells(at_, "//");
      const size_t size = doubled || (is_one_of(at_, "=!<>") && is_one_of(at_ + 1, "=")) ? 2 : 1;
      add(Type::symbol, source_.substr(at_, size), at_ + size);
    }
  }

  size_t after_digits(size_t at) const {
    while (is_one_of(at, kDigits) || (is_one_of(at, "_") && is_one_of(at + 1, kDigits))) ++at;
    return at;
  }

  void read_number() {
    const bool prefixed = source_[at_] == '0' && is_one_of(at_ + 1, "xXoObB");
    const size_t whole_end = prefixed ? after_name(at_) : after_digits(at_);
    size_t end = whole_end;
    if (!prefixed && source_[at_ - 1] != '.') {  // a.0.1 is two subscripts
      if (is_one_of(end, ".") && is_one_of(end + 1, kDigits)) end = after_digits(end + 1);
      const size_t exponent = end + (is_one_of(end + 1, "+-") ? 2 : 1);
      if (is_one_of(end, "eE") && is_one_of(exponent, kDigits)) end = after_digits(exponent);
    }
    std::string digits(source_.substr(at_, end - at_));
    std::erase(digits, '_');
    add(end == whole_end ? Type::integer : Type::real, digits, end);
  }

  void read_string() {
    std::string text;
    size_t at = at_ + 1;
    while (at < source_.size() && source_[at] != source_[at_]) {
      if (source_[at] == '\\' && at + 1 < source_.size()) {
        at = read_escape(at + 1, text);
      } else {
        text += source_[at++];
      }
    }
    if (at == source_.size()) reject("a string is not closed");
    add(Type::string, text, at + 1);
  }

  // Decodes what follows a backslash, as Python does, and returns its end.
  size_t read_escape(size_t at, std::string& text) const {
    if (const size_t simple = std::string_view("\\'\"abfnrtv").find(source_[at]); simple != kNone) {
      text += "\\'\"\a\b\f\n\r\t\v"[simple];
      return at + 1;
    }
    if (source_[at] == '\n') return at + 1;
    const bool octal = is_one_of(at, "01234567");
    const size_t form = std::string_view("xuU").find(source_[at]);
    if (!octal && form == kNone) {
      text += '\\';
      return at;
    }
    const size_t start = octal ? at : at + 1;
    const size_t width = octal ? 3 : size_t{2} << form;
    const std::string_view digits = source_.substr(start, width);
    uint32_t code = 0;
    const size_t read =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, octal ? 8 : 16).ptr - digits.data();
    const bool surrogate = code >= 0xD800 && code < 0xE000;
    if ((!octal && read < width) || surrogate || code > 0x10FFFF) reject("a string has an invalid escape");
    text += to_utf8(code);
    return start + read;
  }

  std::string_view source_;
  size_t at_ = 0;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) { return Lexer(normalize(source)).run(); }

}  // namespace wayra::jinja
