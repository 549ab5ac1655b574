#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace wayra {

// GBNF for JSON that is valid under `schema`: {} for any value, {"type": "object"} for any object.
// Throws an Error naming the place of a keyword that is malformed or cannot be enforced.
std::string json_schema_to_gbnf(const nlohmann::ordered_json& schema);

namespace grammar {

class GbnfWriter;

// How a value is spelled.
struct Notation {
  enum class Kind : uint8_t {
    json,
    bare_keys,  // JSON with no spaces, no quotes round keys, and strings between two `delimiter`s with no escapes
    tagged,     // an object whose members stand between tags; their strings are bare, and end at `delimiter`
  };
  Kind kind = Kind::json;
  std::string_view delimiter;
  std::string before_key, before_value, after_value;  // the tags, as GBNF
};

// Both return the name of a rule. The second is for objects only, whatever else the schema allows.
std::string schema_rule(GbnfWriter& writer, const nlohmann::ordered_json& schema);
std::string arguments_rule(GbnfWriter& writer, const nlohmann::ordered_json& schema, const Notation& notation);

}  // namespace grammar
}  // namespace wayra
