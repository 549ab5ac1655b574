#include "text/jinja/formatting.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"

namespace wayra::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;

// fmt's specifications are Python's. Where one is given, the result is trusted only if all of the value is.
Text format_value(const Value& value, std::string_view specification) {
  if (specification.empty()) return to_text(value);
  constexpr size_t kMaxDigits = 4;  // of width and precision together, which bounds the padding
  const size_t digits = std::ranges::count_if(specification, [](char c) { return c >= '0' && c <= '9'; });
  require(digits <= kMaxDigits && specification.find('{') == kNone, "the format '{}' is too wide", specification);
  const std::string pattern = fmt::format("{{:{}}}", specification);
  try {
    if (!value.is_number()) return {fmt::format(fmt::runtime(pattern), value.text().view()), value.text().origin()};
    const bool as_real = value.is(Kind::real) || std::string_view("eEfFgG").find(specification.back()) != kNone;
    return {as_real ? fmt::format(fmt::runtime(pattern), value.real())
                    : fmt::format(fmt::runtime(pattern), value.integer()),
            value.origin()};
  } catch (const fmt::format_error&) {
    fail("the format '{}' does not suit {}", specification, value.type_name());
  }
}

// `flags` is what stands between the % and `conversion`.
Text convert(const Value& value, std::string_view flags, char conversion) {
  const bool left_aligned = flags.starts_with('-');
  const std::string specification = left_aligned ? fmt::format("<{}", flags.substr(1)) : std::string(flags);
  if (conversion == 's' || conversion == 'r') {
    const Text text = conversion == 's' ? to_text(value) : to_repr(value);
    return format_value(text, left_aligned || flags.empty() ? specification : ">" + specification);
  }
  if (!value.is_number()) value.fail_expected("a number");
  if (conversion == 'd' || conversion == 'i') {
    return format_value(call_filter("int", value, {}), specification + 'd');
  }
  return format_value(value, specification + conversion);
}

const Value& field_value(std::string_view name, const Arguments& arguments, size_t& next_index) {
  size_t index = name.empty() ? next_index++ : 0;
  const bool numbered = std::from_chars(name.data(), name.data() + name.size(), index).ptr == name.data() + name.size();
  const Value* value = arguments.named.find(name);
  if (numbered) value = index < arguments.positional.size() ? &arguments.positional[index] : nullptr;
  if (value == nullptr) fail("format has no argument for {{{}}}", name);
  return *value;
}

}  // namespace

Text format_with_percent(const Text& pattern, const Value& values) {
  const bool several = values.is(Kind::list) && values.list().type() == List::Type::tuple;
  const List list = several ? values.list() : List(std::vector{values});
  const std::string_view view = pattern.view();
  Text result;
  size_t used = 0;
  size_t start = 0;
  for (size_t at = 0; (at = view.find('%', start)) != kNone;) {
    Budget::spend_steps(8);
    result.append(pattern.substr(start, at - start));
    const size_t key_end = view.substr(at).starts_with("%(") ? view.find(')', at) : at;
    const size_t last = key_end == kNone ? kNone : view.find_first_not_of("-+ #.0123456789", key_end + 1);
    require(last != kNone, "a % format is cut off");
    Budget::spend_scan(last - at);
    const std::string_view flags = view.substr(key_end + 1, last - key_end - 1);
    if (view[last] == '%') {
      result.append(pattern.substr(last, 1));
    } else if (key_end != at) {
      const std::string_view key = view.substr(at + 2, key_end - at - 2);
      const Value* value = values.dict().find(key);
      if (value == nullptr) fail("a % format has no value for '{}'", key);
      result.append(convert(*value, flags, view[last]));
    } else {
      require(used < list.size(), "a % format has too few values");
      result.append(convert(list[used++], flags, view[last]));
    }
    start = last + 1;
  }
  require(used == list.size() || values.is(Kind::dict), "a % format has too many values");
  result.append(pattern.substr(start));
  return result;
}

Text format_with_braces(const Text& pattern, const Arguments& arguments) {
  const std::string_view view = pattern.view();
  Budget::spend_steps(view.size());
  Text result;
  size_t next_index = 0;
  size_t start = 0;
  for (size_t at = 0; (at = view.find_first_of("{}", start)) != kNone;) {
    const bool doubled = at + 1 < view.size() && view[at + 1] == view[at];
    result.append(pattern.substr(start, at - start + (doubled ? 1 : 0)));
    const size_t last = doubled ? at + 1 : view.find('}', at);
    require(last != kNone && last != at, "a format has an unmatched brace");
    start = last + 1;
    if (doubled) continue;
    const std::string_view field = view.substr(at + 1, last - at - 1);
    const size_t colon = field.find(':');
    const std::string_view name = field.substr(0, colon);
    const bool as_repr = name.ends_with("!r");
    const Value& value = field_value(name.substr(0, name.size() - (as_repr ? 2 : 0)), arguments, next_index);
    result.append(format_value(as_repr ? to_repr(value) : value, colon == kNone ? "" : field.substr(colon + 1)));
  }
  result.append(pattern.substr(start));
  return result;
}

}  // namespace wayra::jinja
