#include "text/grammar/number_range.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace wayra::grammar {
namespace {

// Numbers are counted in units of their last decimal place.
__extension__ using Units = __int128;

constexpr int kMaxWholeDigits = 19;
// Two decimals of this many digits are never read as the same double.
constexpr int kExactDigits = 15;

Units power_of_ten(int exponent) { return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1); }

class RangeWriter {
 public:
  RangeWriter(GbnfWriter& writer, int places) : writer_(writer), places_(places) {}

  // 0 <= low
  std::string unsigned_range(Units low, Units high) {
    std::string choices = GbnfWriter::kNothing;
    for (int digits = places_ + 1; digits <= places_ + kMaxWholeDigits; ++digits) {
      const Units first = std::max(low, digits == places_ + 1 ? 0 : power_of_ten(digits - 1));
      const Units last = std::min(high, power_of_ten(digits) - 1);
      if (first <= last) choices += " | " + last_digits(digits, first, last);
    }
    return writer_.rule(choices);
  }

 private:
  // The last `count` digits of a number, with a value from `low` to `high`. Zeros after the point may be left off.
  std::string last_digits(int count, Units low, Units high) {
    if (count == 0) return "\"\"";
    const Units unit = power_of_ten(count - 1);
    std::string choices = GbnfWriter::kNothing;
    for (Units from = low; from <= high;) {
      const bool is_free = from % unit == 0 && from + unit - 1 <= high;
      const Units to = is_free ? (high + 1) / unit * unit - 1 : std::min(high, from / unit * unit + unit - 1);
      choices += fmt::format(" | [{}-{}] {}", static_cast<int>(from / unit), static_cast<int>(to / unit),
                             last_digits(count - 1, from % unit, to % unit));
      from = to + 1;
    }
    const bool may_stop = count <= places_ && low == 0;
    return writer_.rule(fmt::format("{}({}){}", count == places_ ? "\".\" " : "", choices, may_stop ? " |" : ""));
  }

  GbnfWriter& writer_;
  int places_;
};

// The last number that the bound allows.
Units last_allowed(const Bound& bound, int places) {
  const auto scale = static_cast<long double>(power_of_ten(places));
  const long double value = std::clamp(bound.value, -1e20L, 1e20L);
  const long double nearest = std::round(value * scale);
  // A decimal such as 0.1 is compared as the double that it is read as.
  const long double read = places == 0 ? nearest : static_cast<double>(nearest / scale);
  const bool allowed = read == value ? !bound.is_exclusive : (read < value) == bound.is_upper;
  return static_cast<Units>(nearest) + (allowed ? 0 : bound.is_upper ? -1 : 1);
}

}  // namespace

std::string number_rule(GbnfWriter& writer, bool integers_only, const std::vector<Bound>& bounds) {
  if (bounds.empty()) {
    const std::string integer = writer.rule(R"("-"? ("0" | [1-9] [0-9]{0,18}))");
    return integers_only ? integer : writer.rule(integer + R"( ("." [0-9]{1,24})? ([eE] [-+]? [0-9] [0-9]?)?)");
  }
  int places = integers_only ? 0 : kExactDigits;
  for (const Bound& bound : bounds) {
    // A bound such as the largest double only says that there is none.
    if (std::abs(bound.value) >= power_of_ten(kExactDigits)) continue;
    while (places > 0 && std::abs(bound.value) >= power_of_ten(kExactDigits - places)) --places;
  }
  Units high = power_of_ten(kMaxWholeDigits + places) - 1, low = -high;
  for (const Bound& bound : bounds) {
    if (bound.is_upper) high = std::min(high, last_allowed(bound, places));
    if (!bound.is_upper) low = std::max(low, last_allowed(bound, places));
  }
  RangeWriter range(writer, places);
  const std::string positive = range.unsigned_range(std::max<Units>(low, 0), high);
  return writer.rule(positive + " | \"-\" " + range.unsigned_range(std::max<Units>(-high, 1), -low));
}

}  // namespace wayra::grammar
