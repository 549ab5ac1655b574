#include "text/grammar/gbnf_parser.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/keyed_hash.h"
#include "base/printable.h"
#include "text/tokenizer/unicode.h"
#include "text/utf8_stream.h"

namespace wayra::grammar {
namespace {

constexpr std::string_view kNameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
constexpr size_t kMaxControlBytes = 64;

class Parser {
 public:
  Parser(std::string_view source, const TokenTrie& vocabulary)
      : source_(source), at_{source}, vocabulary_(vocabulary) {}

  Network parse() && {
    try {
      at_.take("\xEF\xBB\xBF");
      for (skip_space(true); !at_.rest.empty(); skip_space(true)) definition();
    } catch (const Error& error) {
      const std::string_view read = source_.substr(0, source_.size() - at_.rest.size());
      fail("grammar, line {}: {}", std::ranges::count(read, '\n') + 1, error.what());
    }
    try {
      const int32_t root = rule_named("root");
      return std::move(builder_).finish(root, CharacterSet(std::move(named_tokens_)));
    } catch (const Error& error) {
      fail("grammar: {}", error.what());
    }
  }

 private:
  void skip_until(size_t offset) { at_.rest.remove_prefix(std::min(offset, at_.rest.size())); }

  void skip_space(bool line_ends_too) {
    while (true) {
      skip_until(at_.rest.find_first_not_of(line_ends_too ? " \t\r\n" : " \t"));
      if (!at_.take("#")) return;
      skip_until(at_.rest.find_first_of("\r\n"));
    }
  }

  std::string_view name() {
    const std::string_view text = at_.rest.substr(0, at_.rest.find_first_not_of(kNameCharacters));
    skip_until(text.size());
    return text;
  }

  int32_t rule_named(std::string_view text) {
    const auto [entry, is_new] = rules_.try_emplace(text);
    if (is_new) entry->second = builder_.add_rule(std::string(text));
    return entry->second;
  }

  // As in llama.cpp, a second definition replaces the first.
  void definition() {
    const std::string_view defined = name();
    if (defined.empty()) fail("expected the name of a rule at '{}'", printable(at_.rest, 20));
    const int32_t rule = rule_named(defined);
    skip_space(false);
    at_.expect("::=");
    builder_.define(rule, alternatives(0));
    if (!at_.rest.empty() && !at_.take("\r") && !at_.take("\n")) fail("unexpected '{}'", printable(at_.rest, 20));
  }

  Fragment alternatives(int depth) {
    require(depth <= kMaxGroupDepth, "groups nest deeper than the limit of {} levels", kMaxGroupDepth);
    std::vector<Fragment> choices;
    do {
      skip_space(true);
      choices.push_back(sequence(depth));
    } while (at_.take("|"));
    return builder_.choice(choices);
  }

  Fragment sequence(int depth) {
    Fragment whole = builder_.empty();
    while (std::optional<Fragment> part = atom(depth)) {
      for (skip_space(depth > 0); const std::optional<Repetition> count = at_.take_repetition();
           skip_space(depth > 0)) {
        part = builder_.repeat(*part, *count);
      }
      whole = builder_.sequence(whole, *part);
    }
    return whole;
  }

  std::optional<Fragment> atom(int depth) {
    if (at_.take("\"")) return literal();
    if (at_.take("[")) return builder_.characters(character_class());
    if (at_.take(".")) return builder_.characters(CharacterSet::all());
    if (at_.take("<")) return builder_.tokens(token_set());
    if (at_.take("!<")) return builder_.tokens(CharacterSet{{0, last_token()}}.without(token_set()));
    if (at_.take("(")) {
      const Fragment group = alternatives(depth + 1);
      at_.expect(")");
      return group;
    }
    const std::string_view called = name();
    if (called.empty()) return std::nullopt;
    return builder_.call(rule_named(called));
  }

  int32_t character() {
    if (at_.take("\r\n")) return '\n';  // however the file was saved
    if (!at_.take("\\")) return at_.take_character();
    if (at_.take("x")) return at_.take_hex(2);
    if (at_.take("u")) return at_.take_hex(4);
    if (at_.take("U")) return at_.take_hex(8);
    if (at_.take("t")) return '\t';
    if (at_.take("r")) return '\r';
    if (at_.take("n")) return '\n';
    if (at_.rest.substr(0, 1).find_first_of("\\\"[]-") != 0) fail("unknown escape at '\\{}'", printable(at_.rest, 10));
    return at_.take_character();
  }

  // Where a literal spells a control token, the token itself matches too.
  Fragment literal() {
    std::string decoded;
    while (!at_.take("\"")) tokenizer::append_character(decoded, character());
    require(is_valid_utf8(decoded), "a string holds half a surrogate pair; write the character with \\U");
    const std::string_view text = decoded;
    Fragment whole = builder_.empty();
    size_t done = 0;
    for (size_t open = text.find_first_of("<["); open != text.npos; open = text.find_first_of("<[", open + 1)) {
      const std::string_view candidate = text.substr(open, kMaxControlBytes);
      const auto control = vocabulary_.controls.find(candidate.substr(0, candidate.find_first_of(">]") + 1));
      if (open < done || control == vocabulary_.controls.end() || control->first.empty()) continue;
      const auto [spelling, token] = *control;
      whole = builder_.sequence(whole, builder_.bytes(text.substr(done, open - done)));
      whole = builder_.sequence(whole, builder_.choice({builder_.bytes(spelling), builder_.tokens({{token, token}})}));
      done = open + spelling.size();
    }
    return builder_.sequence(whole, builder_.bytes(text.substr(done)));
  }

  CharacterSet character_class() {
    const bool negated = at_.take("^");
    std::vector<Range> ranges;
    while (!at_.take("]")) {
      const int32_t low = character();
      ranges.push_back({low, !at_.rest.starts_with("-]") && at_.take("-") ? character() : low});
      require(low <= ranges.back().high, "a range of characters is in the wrong order");
    }
    const CharacterSet set(std::move(ranges));
    return negated ? set.complement() : set;
  }

  TokenId last_token() const { return static_cast<TokenId>(vocabulary_.tokenizer.size() - 1); }

  TokenId token_id() {
    const std::optional<int32_t> token = at_.take_number();
    require(token && *token <= last_token(), "expected a token id from 0 to {}", last_token());
    return *token;
  }

  // After the "<" of <think> or <[1000,1005-1010]>.
  CharacterSet token_set() {
    std::vector<Range> ranges;
    if (at_.take("[")) {
      do {
        const TokenId low = token_id();
        ranges.push_back({low, at_.take("-") ? token_id() : low});
        require(low <= ranges.back().high, "a range of tokens is in the wrong order");
      } while (at_.take(","));
      at_.expect("]>");
    } else {
      const std::string_view inside = at_.rest.substr(0, std::min(at_.rest.find('>'), kMaxControlBytes));
      skip_until(inside.size());
      at_.expect(">");
      const std::vector<TokenId> tokens =
          vocabulary_.tokenizer.encode(fmt::format("<{}>", inside), {.add_special = false});
      if (tokens.size() != 1) fail("<{}> is not one token of this model", printable(inside));
      ranges.push_back({tokens[0], tokens[0]});
    }
    named_tokens_.insert(named_tokens_.end(), ranges.begin(), ranges.end());
    return CharacterSet(std::move(ranges));
  }

  std::string_view source_;
  Cursor at_;
  const TokenTrie& vocabulary_;
  NetworkBuilder builder_;
  std::unordered_map<std::string_view, int32_t, KeyedHash> rules_;
  std::vector<Range> named_tokens_;
};

}  // namespace

Network parse_gbnf(std::string_view source, const TokenTrie& vocabulary) {
  require(source.size() <= kMaxGrammarBytes, "the grammar is past the limit of {} bytes", kMaxGrammarBytes);
  require(is_valid_utf8(source), "the grammar is not valid UTF-8");
  return Parser(source, vocabulary).parse();
}

}  // namespace wayra::grammar
