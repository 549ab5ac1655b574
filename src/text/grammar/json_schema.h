#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace wayra {

// GBNF for JSON that is valid under `schema`: {} for any value, {"type": "object"} for any object.
// Throws an Error naming the place of a keyword that is malformed or cannot be enforced.
std::string json_schema_to_gbnf(const nlohmann::ordered_json& schema);

}  // namespace wayra
