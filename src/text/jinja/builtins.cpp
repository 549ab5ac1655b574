#include "text/jinja/builtins.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/limits.h"

namespace wayra::jinja {

const Value& Arguments::operator[](size_t index) const {
  static const Value kLeftOut = Undefined{"an argument"};
  return index < positional.size() ? positional[index] : kLeftOut;
}

bool Arguments::given(size_t index) const {
  return !(*this)[index].is(Kind::undefined) && !(*this)[index].is(Kind::none);
}

int64_t Arguments::index_or(size_t index, int64_t otherwise) const {
  return given(index) ? positional[index].index() : otherwise;
}

std::optional<std::string_view> Arguments::optional_view(size_t index) const {
  return given(index) ? std::optional(positional[index].text().view()) : std::nullopt;
}

void Arguments::bind(std::string_view function, std::string_view parameters) {
  if (parameters == "*") return;
  const size_t by_position = positional.size();
  size_t count = 0;
  size_t by_name = 0;
  for (size_t start = 0; start < parameters.size(); ++count) {
    const size_t end = std::min(parameters.find(' ', start), parameters.size());
    const Value* value = named.find(parameters.substr(start, end - start));
    if (value != nullptr && count >= by_position) {
      positional.resize(count);
      positional.push_back(*value);
      ++by_name;
    }
    start = end + 1;
  }
  require(by_position <= count && by_name == named.size(), "wrong arguments for {}, whose parameters are ({})",
          function, parameters);
}

Value Builtin::call(const Value& self, Arguments arguments) const {
  Budget::spend_steps(4 + arguments.positional.size() + arguments.named.size());
  arguments.bind(name, parameters);
  return function(self, arguments);
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

Value call_filter(std::string_view name, const Value& self, Arguments arguments) {
  const Builtin* filter = find_filter(name);
  if (filter == nullptr) fail("there is no filter named '{}'", name);
  return filter->call(self, std::move(arguments));
}

bool call_test(std::string_view name, const Value& self, Arguments arguments) {
  const Builtin* test = find_test(name);
  if (test == nullptr) fail("there is no test named '{}'", name);
  return test->call(self, std::move(arguments)).truthy();
}

}  // namespace wayra::jinja
