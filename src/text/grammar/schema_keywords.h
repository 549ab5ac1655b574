#pragma once

#include "text/grammar/schema_reader.h"

namespace wayra::grammar {

// Refuses each keyword that a grammar would ignore, although it could make a value invalid.
void check_keywords(SchemaReader& reader, const Schema& schema);

// The types that the schema's keywords speak of: "properties" speaks of objects.
Types implied_types(SchemaReader& reader, const Schema& schema);

}  // namespace wayra::grammar
