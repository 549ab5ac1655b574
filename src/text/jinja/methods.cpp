// Python's methods of strings, dicts and lists.

#include <algorithm>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace wayra::jinja {
namespace {

template <Side Where>
Value stripped(const Value& self, const Arguments& arguments) {
  return strip(self.text(), Where, arguments.optional_view(0));
}

template <Case Wanted>
Value with_case(const Value& self, const Arguments& /*arguments*/) {
  return change_case(self.text(), Wanted);
}

template <auto Split>
Value split_by(const Value& self, const Arguments& arguments) {
  return List(Split(self.text(), arguments.optional_view(0), arguments.index_or(1, -1)));
}

// The part of the string between the optional second and third arguments.
Text window(const Value& self, const Arguments& arguments) {
  if (!arguments.given(1) && !arguments.given(2)) return self.text();
  return get_slice(self, arguments.index_or(1, 0), arguments.given(2) ? arguments[2] : None{}, None{}).text();
}

bool has_affix(std::string_view text, std::string_view affix, Side side) {
  Budget::spend_scan(affix.size());
  return side == Side::left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side Where>
Value has_any_affix(const Value& self, const Arguments& arguments) {
  const Text text = window(self, arguments);
  const auto matches = [&](const Value& affix) { return has_affix(text.view(), affix.text().view(), Where); };
  const Value& wanted = arguments[0];
  if (!wanted.is(Kind::list) || wanted.list().type() != List::Type::tuple) return matches(wanted);
  return std::ranges::any_of(wanted.list().items(), matches);
}

template <Side Where>
Value without_affix(const Value& self, const Arguments& arguments) {
  const Text& text = self.text();
  const std::string_view affix = arguments[0].text().view();
  if (!has_affix(text.view(), affix, Where)) return self;
  return text.substr(Where == Side::left ? affix.size() : 0, text.size() - affix.size());
}

template <Side From, bool Required>
Value position(const Value& self, const Arguments& arguments) {
  const Text part = window(self, arguments);
  const std::string_view needle = arguments[0].text().view();
  const size_t at = From == Side::left ? find(part.view(), needle) : find_last(part.view(), needle);
  require(!Required || at != std::string_view::npos, "the substring was not found");
  if (at == std::string_view::npos) return int64_t{-1};
  const size_t window_start = part.view().data() - self.text().view().data();
  return count_characters(self.text().view().substr(0, window_start + at));
}

Value count_substrings(const Value& self, const Arguments& arguments) {
  const Text part = window(self, arguments);
  const std::string_view needle = arguments[0].text().view();
  return needle.empty() ? count_characters(part.view()) + 1 : split(part, needle).size() - 1;
}

Value join(const Value& self, const Arguments& arguments) {
  const List items = iterate(arguments[0]);
  for (const Value& item : items.items()) {
    if (!item.is(Kind::string)) item.fail_expected("strings to join");
  }
  return call_filter("join", items, {.positional = {self}});
}

size_t count_matching(const Value& self, bool (*matches)(char32_t)) {
  const std::string_view view = self.text().view();
  Budget::spend_steps(view.size());
  size_t count = 0;
  for (size_t at = 0; at < view.size(); at += character_at(view, at).size) {
    if (matches(character_at(view, at).code)) ++count;
  }
  return count;
}

template <bool (*Matches)(char32_t)>
Value all_are(const Value& self, const Arguments& /*arguments*/) {
  return self.truthy() && count_matching(self, Matches) == length(self);
}

template <bool (*Wanted)(char32_t), bool (*Other)(char32_t)>
Value has_only_case(const Value& self, const Arguments& /*arguments*/) {
  return count_matching(self, Wanted) > 0 && count_matching(self, Other) == 0;
}

bool is_letter_or_digit(char32_t code) { return is_letter(code) || is_digit(code); }

constexpr Builtin kStringMethods[] = {
    {"strip", "chars", stripped<Side::both>},
    {"lstrip", "chars", stripped<Side::left>},
    {"rstrip", "chars", stripped<Side::right>},
    {"split", "sep maxsplit", split_by<split>},
    {"rsplit", "sep maxsplit", split_by<split_from_right>},
    {"splitlines", "keepends",
     [](const Value& self, const Arguments& arguments) -> Value {
       return List(split_lines(self.text(), arguments[0].truthy()));
     }},
    {"startswith", "prefix start end", has_any_affix<Side::left>},
    {"endswith", "suffix start end", has_any_affix<Side::right>},
    {"removeprefix", "prefix", without_affix<Side::left>},
    {"removesuffix", "suffix", without_affix<Side::right>},
    {"replace", "old new count",
     [](const Value& self, const Arguments& arguments) -> Value {
       return replace(self.text(), arguments[0].text().view(), arguments[1].text(), arguments.index_or(2, -1));
     }},
    {"lower", "", with_case<Case::lower>},
    {"upper", "", with_case<Case::upper>},
    {"capitalize", "", with_case<Case::sentence>},
    {"title", "", with_case<Case::title>},
    {"find", "sub start end", position<Side::left, false>},
    {"rfind", "sub start end", position<Side::right, false>},
    {"index", "sub start end", position<Side::left, true>},
    {"rindex", "sub start end", position<Side::right, true>},
    {"count", "sub start end", count_substrings},
    {"join", "iterable", join},
    {"format", "*",
     [](const Value& self, const Arguments& arguments) -> Value { return format_with_braces(self.text(), arguments); }},
    {"isspace", "", all_are<is_space>},
    {"isdigit", "", all_are<is_digit>},
    {"isalpha", "", all_are<is_letter>},
    {"isalnum", "", all_are<is_letter_or_digit>},
    {"islower", "", has_only_case<is_lower, is_upper>},
    {"isupper", "", has_only_case<is_upper, is_lower>},
};

Value get(const Value& self, const Arguments& arguments) {
  if (const Value* found = self.dict().find(arguments[0])) return *found;
  return arguments.positional.size() > 1 ? arguments[1] : None{};
}

Value values(const Value& self, const Arguments& /*arguments*/) {
  std::vector<Value> values;
  for (const auto& [key, value] : self.dict().entries()) values.push_back(value);
  return List(std::move(values), List::Type::view);
}

Value copy(const Value& self, const Arguments& /*arguments*/) { return self; }

constexpr Builtin kDictMethods[] = {
    {"get", "key default", get},
    {"items", "", [](const Value& self, const Arguments&) -> Value { return pairs(self.dict(), List::Type::view); }},
    {"keys", "", [](const Value& self, const Arguments&) -> Value { return iterate(self).as(List::Type::view); }},
    {"values", "", values},
    {"copy", "", copy},
};

Value index_of(const Value& self, const Arguments& arguments) {
  for (size_t i = 0; i < self.list().size(); ++i) {
    if (equal(self.list()[i], arguments[0])) return i;
  }
  fail("the item is not in the list");
}

Value count_items(const Value& self, const Arguments& arguments) {
  return int64_t{std::ranges::count_if(self.list().items(), [&](const Value& x) { return equal(x, arguments[0]); })};
}

constexpr Builtin kListMethods[] = {{"index", "value", index_of}, {"count", "value", count_items}, {"copy", "", copy}};

Value cycle(const Value& self, const Arguments& arguments) {
  require(!arguments.positional.empty(), "loop.cycle needs something to cycle through");
  return arguments[self.loop().index % arguments.positional.size()];
}

constexpr Builtin kLoopMethods[] = {{"cycle", "*", cycle}};

}  // namespace

const Builtin* find_method(const Value& self, std::string_view name) {
  if (self.is(Kind::dict)) return find_builtin(kDictMethods, name);
  if (self.is(Kind::string)) return find_builtin(kStringMethods, name);
  if (self.is(Kind::list)) return find_builtin(kListMethods, name);
  return self.is(Kind::loop) ? find_builtin(kLoopMethods, name) : nullptr;
}

}  // namespace wayra::jinja
