#pragma once

#include <cstdint>
#include <string_view>

#include "text/jinja/value.h"

// Python's operators, and Jinja's rules for `a.b` and `a[b]`.
namespace wayra::jinja {

enum class Operator : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  in,
  not_in,
};

Value operate(Operator op, const Value& left, const Value& right);
bool less(const Value& left, const Value& right);

bool is_iterable(const Value& value);
// What a `for` runs over: a list's items, a dict's keys, a string's characters; nothing for an undefined value.
List iterate(const Value& value);
size_t length(const Value& value);
// A dict's entries as tuples.
List pairs(const Dict& dict, List::Type type);

// `name` must outlive the rendering.
Value get_attribute(const Value& object, std::string_view name);
Value get_item(const Value& object, const Value& key);
// A bound that is left out is None.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);
// How many of start, start + step ... come before stop.
size_t count_steps(int64_t start, int64_t stop, int64_t step);

}  // namespace wayra::jinja
