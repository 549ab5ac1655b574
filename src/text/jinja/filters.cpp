// Filters of strings and numbers.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/importer.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace wayra::jinja {
namespace {

template <Case Wanted>
Value with_case(const Value& self, const Arguments& /*arguments*/) {
  return change_case(to_text(self), Wanted);
}

Value default_value(const Value& self, const Arguments& arguments) {
  if (!self.is(Kind::undefined) && (self.truthy() || !arguments[1].truthy())) return self;
  return arguments.positional.empty() ? Text() : arguments[0];
}

Value escape(const Value& self, const Arguments& /*arguments*/) { return escape_html(to_text(self)); }

Value mark_safe(const Value& self, const Arguments& /*arguments*/) {
  Text text = to_text(self);
  text.markup = true;
  return text;
}

Value format(const Value& self, const Arguments& arguments) {
  const bool by_name = arguments.named.size() > 0;
  return format_with_percent(to_text(self),
                             by_name ? Value(arguments.named) : Value(List(arguments.positional, List::Type::tuple)));
}

Value replace_all(const Value& self, const Arguments& arguments) {
  require(arguments.positional.size() >= 2, "replace needs the old text and the new");
  return replace(to_text(self), to_text(arguments[0]).view(), to_text(arguments[1]), arguments.index_or(2, -1));
}

// A width is a count of spaces, or the text itself.
Text indentation(const Value& width) {
  return width.is(Kind::string) ? width.text() : operate(Operator::multiply, Text(" ", width.origin()), width).text();
}

Value indent(const Value& self, const Arguments& arguments) {
  const Text prefix = indentation(arguments.given(0) ? arguments[0] : Value(int64_t{4}));
  Text text = self.text();
  text.append("\n", Origin::data);
  const std::vector<Text> lines = split_lines(text);
  Text result;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result.append("\n", Origin::data);
    if (i == 0 ? arguments[1].truthy() : !lines[i].empty() || arguments[2].truthy()) result.append(prefix);
    result.append(lines[i]);
  }
  return result;
}

// The parameters are those that transformers gives it, not Jinja's.
Value tojson(const Value& self, const Arguments& arguments) {
  JsonStyle style{.ensure_ascii = arguments[0].truthy(), .sort_keys = arguments[3].truthy()};
  if (arguments.given(1)) style.indent = indentation(arguments[1]);
  if (arguments.given(2)) {
    const List separators = iterate(arguments[2]);
    require(separators.size() == 2, "tojson needs two separators");
    style.item_separator = separators[0].text();
    style.key_separator = separators[1].text();
  } else {
    style.item_separator = Text(style.indent ? "," : ", ", Origin::data);
    style.key_separator = Text(": ", Origin::data);
  }
  return to_json(self, style);
}

// Undefined unless the whole text, but for white space around it, is a number.
template <class Number, class... Base>
Value parse_number(const Text& text, Base... base) {
  const Text stripped = strip(text, Side::both);
  const std::string_view digits = stripped.view().substr(stripped.view().starts_with('+') ? 1 : 0);
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  const Origin origin = text.origin();
  return error == std::errc() && end == digits.data() + digits.size() ? Value(number).with_origin(origin) : Value();
}

Value as_real(const Value& value) {
  value.require_defined();
  if (value.is(Kind::string)) return parse_number<double>(value.text());
  return value.is_number() ? Value(value.real()).with_origin(value.origin()) : Value();
}

Value to_float(const Value& self, const Arguments& arguments) {
  Value real = as_real(self);
  if (real.is(Kind::real)) return real;
  return arguments.positional.empty() ? Value(0.0) : arguments[0];
}

Value to_int(const Value& self, const Arguments& arguments) {
  if (self.is_whole()) return Value(self.integer()).with_origin(self.origin());
  if (self.is(Kind::string)) {
    const int64_t base = arguments.index_or(1, 10);
    require(base >= 2 && base <= 36, "int needs a base from 2 to 36");
    Value whole = parse_number<int64_t>(self.text(), static_cast<int>(base));
    if (whole.is_whole()) return whole;
  }
  const Value real = as_real(self);
  if (real.is(Kind::real) && !std::isnan(real.real())) {
    require(std::abs(real.real()) <= 0x1p100, "an integer is beyond 2^100");
    return Value(static_cast<Integer>(real.real())).with_origin(real.origin());
  }
  return arguments[0].is(Kind::undefined) ? Value(int64_t{0}) : arguments[0];
}

Value absolute(const Value& self, const Arguments& /*arguments*/) {
  return operate(Operator::multiply, self, int64_t{std::signbit(self.real()) ? -1 : 1});
}

Value round_number(const Value& self, const Arguments& arguments) {
  const int64_t precision = std::clamp<int64_t>(arguments.index_or(0, 0), -99, 99);
  const std::string_view method = arguments.optional_view(1).value_or("common");
  const double scale = std::pow(10.0, static_cast<double>(precision));
  if (method == "ceil" || method == "floor") {
    const double scaled = self.real() * scale;
    return Value((method == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale).with_origin(self.origin());
  }
  require(method == "common", "round's method must be common, ceil or floor");
  if (precision < 0) {
    const double rounded = std::round(std::nearbyint(self.real() * scale) / scale);
    const Value result = Value(rounded).with_origin(self.origin());
    return self.is_whole() ? to_int(result, {}) : result;
  }
  // Printing rounds the exact value, as Python does; scaling would round twice.
  return self.is_whole() ? self : as_real(Text(fmt::format("{:.{}f}", self.real(), precision), self.origin()));
}

constexpr Builtin kFilters[] = {
    {"trim", "chars",
     [](const Value& self, const Arguments& arguments) -> Value {
       return strip(to_text(self), Side::both, arguments.optional_view(0));
     }},
    {"tojson", "ensure_ascii indent separators sort_keys", tojson},
    {"from_json", "", [](const Value& self, const Arguments&) { return from_json(self.text().view()); }},
    {"string", "", [](const Value& self, const Arguments&) -> Value { return to_text(self); }},
    {"default", "default_value boolean", default_value},
    {"d", "default_value boolean", default_value},
    {"safe", "", mark_safe},
    {"escape", "", escape},
    {"e", "", escape},
    {"lower", "", with_case<Case::lower>},
    {"upper", "", with_case<Case::upper>},
    {"capitalize", "", with_case<Case::sentence>},
    {"title", "", with_case<Case::words>},
    {"replace", "old new count", replace_all},
    {"indent", "width first blank", indent},
    {"format", "*", format},
    {"int", "default base", to_int},
    {"float", "default", to_float},
    {"abs", "", absolute},
    {"round", "precision method", round_number},
};

}  // namespace

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_builtin(kFilters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

}  // namespace wayra::jinja
