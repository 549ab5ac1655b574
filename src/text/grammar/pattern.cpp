#include "text/grammar/pattern.h"

#include <cctype>

#include "base/error.h"
#include "text/grammar/gbnf_writer.h"
#include "text/utf8_stream.h"

namespace wayra::grammar {
namespace {

CharacterSet single(int32_t character) { return {{character, character}}; }

class PatternReader {
 public:
  PatternReader(std::string_view pattern, const CharacterWriter& write) : at_{pattern}, write_(write) {}

  std::string whole() {
    std::string group = alternatives(0);
    require(at_.rest.empty(), "')' closes no group");
    return group;
  }

 private:
  std::string alternatives(int depth) {
    require(depth < kMaxGroupDepth / 2, "groups nest deeper than the limit of {} levels", kMaxGroupDepth / 2);
    std::string text = sequence(depth);
    while (at_.take("|")) text += " | " + sequence(depth);
    return fmt::format("({})", text);
  }

  bool at_sequence_end() const { return at_.rest.empty() || at_.rest[0] == '|' || at_.rest[0] == ')'; }

  std::string sequence(int depth) {
    const auto anything = [&] { return depth == 0 ? write_(CharacterSet::all()) + "* " : ""; };
    std::string text = depth == 0 && at_.take("^") ? "" : anything();
    while (!at_sequence_end()) {
      if (at_.take("$")) {
        require(depth == 0 && at_sequence_end(), "$ can be enforced only at the end, outside groups");
        return text;
      }
      const std::string part = atom(depth);
      const std::optional<Repetition> count = at_.take_repetition();
      if (count) at_.take("?");  // a lazy repetition matches the same strings
      text += (count ? gbnf_repeat(part, *count) : part) + ' ';
    }
    return text + anything();
  }

  std::string atom(int depth) {
    require(!at_.take("^"), "^ can be enforced only at the start, outside groups");
    require(!at_.take_repetition(), "a repetition has nothing to repeat");
    if (at_.take(".")) return write_(CharacterSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}.complement());
    if (at_.take("[")) return write_(character_class());
    if (!at_.take("(")) return write_(characters());
    require(at_.take("?:") || !at_.take("?"), "look-around, flags and named groups cannot be enforced");
    std::string group = alternatives(depth + 1);
    at_.expect(")");
    return group;
  }

  CharacterSet character_class() {
    const bool negated = at_.take("^");
    std::vector<Range> ranges;
    const auto is_single = [](const CharacterSet& set) {
      return set.ranges().size() == 1 && set.ranges()[0].low == set.ranges()[0].high;
    };
    while (!at_.take("]")) {
      const CharacterSet first = characters();
      ranges.insert(ranges.end(), first.ranges().begin(), first.ranges().end());
      if (!is_single(first) || at_.rest.starts_with("-]") || !at_.take("-")) continue;
      const CharacterSet last = characters();
      require(is_single(last) && ranges.back().low <= last.ranges()[0].low, "a range of characters is malformed");
      ranges.back().high = last.ranges()[0].low;
    }
    const CharacterSet set(std::move(ranges));
    return negated ? set.complement() : set;
  }

  CharacterSet characters() {
    if (!at_.take("\\")) return single(at_.take_character());
    static const CharacterSet digits{{'0', '9'}};
    static const CharacterSet word{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    static const CharacterSet spaces{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
                                     {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                                     {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
    switch (const int32_t letter = at_.take_character(); letter) {
      case 'd':
        return digits;
      case 'D':
        return digits.complement();
      case 'w':
        return word;
      case 'W':
        return word.complement();
      case 's':
        return spaces;
      case 'S':
        return spaces.complement();
      case 'f':
        return single('\f');
      case 'n':
        return single('\n');
      case 'r':
        return single('\r');
      case 't':
        return single('\t');
      case 'v':
        return single('\v');
      case 'x':
        return single(at_.take_hex(2));
      case 'u':
        return single(at_.take_hex(4));
      default:
        require(letter > 0x7F || std::isalnum(letter) == 0, "\\{:c} cannot be enforced", letter);
        return single(letter);
    }
  }

  Cursor at_;
  const CharacterWriter& write_;
};

}  // namespace

std::string pattern_to_gbnf(std::string_view pattern, const CharacterWriter& write) {
  require(is_valid_utf8(pattern), "it is not valid UTF-8");
  return PatternReader(pattern, write).whole();
}

std::string pattern_of_format(std::string_view format) {
  const std::string leap_year = R"(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)";
  const std::string date = R"((([1-9]\d{3})-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
                           R"(|(0[13578]|1[02])-31)|()" +
                           leap_year + ")-02-29)";
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string clock = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  const std::string label = "[A-Za-z0-9]([A-Za-z0-9-]{0,28}[A-Za-z0-9])?";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string uri_text = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9A-Fa-f]{2})*)";
  const std::pair<std::string_view, std::string> formats[] = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", R"(P((\d+D|\d+M(\d+D)?|\d+Y(\d+M(\d+D)?)?)()" + clock + ")?|" + clock + R"(|\d+W))"},
      {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"},
      {"hostname", label + "(\\." + label + "){0,7}"},
      {"email", R"([\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@()" + label + R"(\.){1,5}[A-Za-z]{2,20})"},
      {"ipv4", octet + "(\\." + octet + "){3}"},
      {"ipv6",
       "[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}|([0-9a-f]{1,4}(:[0-9a-f]{1,4}){0,2})?::([0-9a-f]{1,4}(:[0-9a-f]{1,4}){0,3})?"},
      {"uri",
       R"([a-z][a-z0-9+.-]*:(//[\w.-]*(:\d{1,5})?([/?])" + uri_text + R"()?|\w)" + uri_text + ")(#" + uri_text + ")?"},
  };
  for (const auto& [name, pattern] : formats) {
    if (name == format) return "^(" + pattern + ")$";
  }
  return "";
}

}  // namespace wayra::grammar
