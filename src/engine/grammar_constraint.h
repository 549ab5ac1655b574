#pragma once

#include <memory>

#include "engine/constraint.h"
#include "text/grammar/grammar.h"

namespace wayra {

// For one request.
std::shared_ptr<Constraint> grammar_constraint(GrammarMatcher matcher);

}  // namespace wayra
