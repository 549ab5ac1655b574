#pragma once

#include <string>
#include <vector>

#include "text/grammar/gbnf_writer.h"

namespace wayra::grammar {

struct Bound {
  long double value;  // holds every 64-bit integer
  bool is_upper;
  bool is_exclusive;
};

// The name of a rule for JSON numbers within all the bounds. With any bound, they have no exponent.
std::string number_rule(GbnfWriter& writer, bool integers_only, const std::vector<Bound>& bounds);

}  // namespace wayra::grammar
