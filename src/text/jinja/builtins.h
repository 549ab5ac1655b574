#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

// The filters, tests and methods, and how arguments reach them.
namespace wayra::jinja {

struct Arguments {
  std::vector<Value> positional;
  Dict named;

  // Undefined if it was left out.
  const Value& operator[](size_t index) const;
  // Neither left out nor None.
  bool given(size_t index) const;
  int64_t index_or(size_t index, int64_t otherwise) const;
  std::optional<std::string_view> optional_view(size_t index) const;

  // Moves named arguments to their positions among `parameters`, which spaces separate. "*" takes anything as it is.
  void bind(std::string_view function, std::string_view parameters);
};

struct Builtin {
  std::string_view name;
  std::string_view parameters;
  Value (*function)(const Value& self, const Arguments& arguments);

  Value call(const Value& self, Arguments arguments) const;
};

// Each returns null for an unknown name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_sequence_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_method(const Value& self, std::string_view name);

Value call_filter(std::string_view name, const Value& self, Arguments arguments);
bool call_test(std::string_view name, const Value& self, Arguments arguments);

}  // namespace wayra::jinja
