#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace wayra::grammar {

using Json = nlohmann::ordered_json;

// A set of JSON's types.
using Types = uint32_t;
inline constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16, kArray = 32, kObject = 64;
inline constexpr Types kAnyType = 127;

Types type_of(const Json& value);

// Schemas that all apply to one value, with $ref and allOf followed. With none, any value is valid.
struct Schema {
  std::vector<const Json*> parts;
  std::vector<const Json*> decided;  // the anyOf and oneOf lists that have a member among the parts

  auto operator<=>(const Schema&) const = default;
};

struct Property {
  std::string_view name;
  Schema schema;
  bool required = false;
};

// A keyword that is malformed, or cannot be enforced.
class SchemaFault : public Error {
 public:
  SchemaFault(const Json& place, const std::string& reason) : Error(reason), place_(&place) {}

  // Says where it is too, which takes a search.
  std::string message(const Json& document) const;

 private:
  const Json* place_;
};

[[noreturn]] void refuse(const Json& place, const std::string& reason);

// Answers questions about the schemas of one document, which must outlive it.
class SchemaReader {
 public:
  // `steps` counts the work of all the readers of one request, which is limited.
  SchemaReader(const Json& document, size_t& steps) : document_(document), steps_(steps) {}

  Schema join(Schema schema, const Json& more);
  // The values that the parts give to a keyword.
  std::vector<const Json*> all(const Schema& schema, std::string_view keyword);
  // All of those values as one schema.
  Schema join_all(const Schema& schema, std::string_view keyword);

  // The first anyOf or oneOf that is not decided, and the schemas that deciding it gives.
  const Json* open_choice(const Schema& schema);
  std::vector<Schema> branches(const Schema& schema, const Json& choice);

  // What `type` allows, and what is left of that after `enum`, `const` and the choices.
  Types stated_types(const Schema& schema);
  Types possible_types(const Schema& schema, int depth = 0);
  // The values that `enum`, `const` and `type` leave, if either of the first two is given.
  std::optional<std::vector<const Json*>> constants(const Schema& schema);
  // Those that are declared or required, in the order written.
  std::vector<Property> properties(const Schema& schema);
  // True only if no value can be valid under both.
  bool are_disjoint(const Schema& one, const Schema& other, int depth = 0);

  void spend(size_t steps);

 private:
  const Json& target(const Json& reference);

  const Json& document_;
  std::map<std::string_view, const Json*> targets_;
  size_t& steps_;
};

}  // namespace wayra::grammar
