#include "text/grammar/gbnf_writer.h"

#include <algorithm>

#include "base/error.h"
#include "text/grammar/gbnf_parser.h"

namespace wayra::grammar {
namespace {

std::string quote(std::string_view text, bool breaks_markers) {
  std::string quoted = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += static_cast<uint8_t>(letter) < ' ' ? fmt::format("\\x{:02X}", int{letter}) : std::string(1, letter);
    if (breaks_markers && (letter == '<' || letter == '[')) quoted += "\" \"";
  }
  return quoted + '"';
}

}  // namespace

std::string GbnfWriter::rule(const std::string& body) {
  const auto [entry, is_new] = names_.try_emplace(body);
  if (is_new) define(entry->second = new_name(), body);
  return entry->second;
}

std::string GbnfWriter::new_name() { return fmt::format("r{}", count_++); }

void GbnfWriter::define(std::string_view name, std::string_view body) {
  // A rule that ended in "::=" or "|" would go on in the next line.
  text_ += fmt::format("{} ::= ({})\n", name, body);
  require(text_.size() <= kMaxGrammarBytes, "its grammar is past the limit of {} bytes", kMaxGrammarBytes);
}

std::string GbnfWriter::text_without(std::string_view marker) {
  const auto [entry, is_new] = texts_without_.try_emplace(std::string(marker));
  if (!is_new) return entry->second;
  // One rule for each number of the marker's characters that the text ends with.
  std::vector<std::string> matched(marker.size());
  std::ranges::generate(matched, [this] { return new_name(); });
  for (size_t i = 0; i < marker.size(); ++i) {
    const CharacterSet leading{{marker[0], marker[0]}, {marker[i], marker[i]}};
    std::string body = fmt::format("| {} {}", gbnf_class(leading.complement()), matched[0]);
    if (i > 0) body += fmt::format(" | {} {}", gbnf_literal(marker.substr(0, 1)), matched[1]);
    if (i + 1 < marker.size()) body += fmt::format(" | {} {}", gbnf_literal(marker.substr(i, 1)), matched[i + 1]);
    define(matched[i], body);
  }
  return entry->second = matched[0];
}

std::string GbnfWriter::space() { return rule(R"(| " " | "\n" "\n"? [ \t]{0,40})"); }

std::string GbnfWriter::finish(std::string_view root) && {
  define("root", root);
  return std::move(text_);
}

std::string gbnf_marker(std::string_view text) { return quote(text, false); }

std::string gbnf_literal(std::string_view text) { return quote(text, true); }

std::string gbnf_class(const CharacterSet& set) {
  const auto spell = [](int32_t code) {
    return fmt::format(fmt::runtime(code < 256 ? "\\x{:02X}" : "\\U{:08X}"), code);
  };
  std::string text = "[";
  for (const Range range : set.ranges())
    text += range.low == range.high ? spell(range.low) : spell(range.low) + '-' + spell(range.high);
  return text + "]";
}

std::string gbnf_repeat(std::string_view atom, Repetition count) {
  if (!count.most) return fmt::format("{}{{{},}}", atom, count.least);
  if (*count.most < count.least) return GbnfWriter::kNothing;
  return fmt::format("{}{{{},{}}}", atom, count.least, *count.most);
}

}  // namespace wayra::grammar
