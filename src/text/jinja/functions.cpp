#include "text/jinja/functions.h"

#include <ctime>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace wayra::jinja {
namespace {

Value make_range(const Arguments& arguments) {
  const size_t count = arguments.positional.size();
  require(count >= 1 && count <= 3, "range takes one to three arguments");
  const int64_t start = count == 1 ? 0 : arguments[0].index();
  const int64_t step = count == 3 ? arguments[2].index() : 1;
  const size_t size = count_steps(start, arguments[count == 1 ? 0 : 1].index(), step);
  require(size <= kMaxRange, "a range has more than {} items", kMaxRange);
  return List::range(start, step, size);
}

Dict make_dict(const Arguments& arguments) {
  require(arguments.positional.size() <= 1, "a dict or namespace takes at most one unnamed argument");
  Dict dict;
  const Value& source = arguments[0];
  for (const Value& entry :
       (source.is(Kind::dict) ? pairs(source.dict(), List::Type::list) : iterate(source)).items()) {
    const List pair = iterate(entry);
    require(pair.size() == 2, "a dict is made of pairs");
    dict.set(pair[0], pair[1]);
  }
  for (const auto& [key, value] : arguments.named.entries()) dict.set(key, value);
  return dict;
}

// In local time, like Python's datetime.now().
Text format_time(const Text& format, std::chrono::system_clock::time_point now) {
  constexpr size_t kMaxBytes = 1024;
  Budget::spend_steps(kMaxBytes / 16 + format.size());
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&seconds, &local);
  std::string text(kMaxBytes, '\0');
  // The space tells an empty result from one that does not fit.
  const std::string padded = fmt::format(" {}", format.view());
  const size_t size = std::strftime(text.data(), text.size(), padded.c_str(), &local);
  require(size > 0, "strftime_now gives more than {} bytes", kMaxBytes);
  return {std::string_view(text).substr(1, size - 1), format.origin()};
}

}  // namespace

bool Functions::exists(std::string_view name) {
  return name == "range" || name == "dict" || name == "namespace" || name == "raise_exception" ||
         name == "strftime_now";
}

Value Functions::call(std::string_view name, Arguments arguments) {
  if (name == "range") return make_range(arguments);
  if (name == "dict") return make_dict(arguments);
  if (name == "namespace") {
    Budget::spend_memory(sizeof(Dict));
    return Value(&namespaces_.emplace_back(make_dict(arguments)));
  }
  if (name == "strftime_now") {
    arguments.bind(name, "format");
    return format_time(arguments[0].text(), clock_());
  }
  arguments.bind(name, "message");
  fail("{}", to_text(arguments[0]).view());
}

}  // namespace wayra::jinja
