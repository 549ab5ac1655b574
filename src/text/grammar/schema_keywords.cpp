#include "text/grammar/schema_keywords.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace wayra::grammar {
namespace {

constexpr Types kNumber = kInteger | kFraction;

// Each limits values of its own type, and no others.
constexpr std::pair<std::string_view, Types> kLimits[] = {{"properties", kObject},
                                                          {"required", kObject},
                                                          {"additionalProperties", kObject},
                                                          {"propertyNames", kObject},
                                                          {"items", kArray},
                                                          {"prefixItems", kArray},
                                                          {"additionalItems", kArray},
                                                          {"minItems", kArray},
                                                          {"maxItems", kArray},
                                                          {"minLength", kString},
                                                          {"maxLength", kString},
                                                          {"pattern", kString},
                                                          {"format", kString},
                                                          {"minimum", kNumber},
                                                          {"maximum", kNumber},
                                                          {"exclusiveMinimum", kNumber},
                                                          {"exclusiveMaximum", kNumber}};

constexpr std::string_view kGeneral[] = {"type", "nullable", "enum", "const", "$ref", "allOf", "anyOf", "oneOf"};

constexpr std::string_view kAnnotations[] = {"$schema",          "$id",
                                             "$comment",         "$defs",
                                             "definitions",      "title",
                                             "description",      "default",
                                             "examples",         "example",
                                             "deprecated",       "discriminator",
                                             "readOnly",         "writeOnly",
                                             "strict",           "externalDocs",
                                             "enumDescriptions", "markdownDescription",
                                             "propertyOrdering", "contentMediaType",
                                             "contentEncoding"};

Types limited_type(std::string_view keyword) {
  const auto* limit = std::ranges::find(kLimits, keyword, &std::pair<std::string_view, Types>::first);
  return limit == std::end(kLimits) ? 0 : limit->second;
}

bool has_no_effect(std::string_view keyword, const Json& value) {
  return keyword.starts_with("x-") || std::ranges::count(kAnnotations, keyword) > 0 ||
         (keyword == "uniqueItems" && value == false) || (keyword == "minProperties" && value == 0);
}

}  // namespace

void check_keywords(SchemaReader& reader, const Schema& schema) {
  const Types constant_types = reader.constants(schema) ? reader.possible_types(schema) : 0;
  for (const Json* part : schema.parts) {
    if (!part->is_object()) continue;
    for (const auto& [keyword, value] : part->get_ref<const Json::object_t&>()) {
      const Types limited = limited_type(keyword);
      if ((limited & constant_types) != 0) refuse(value, "it cannot be enforced together with enum or const");
      if (limited != 0 || std::ranges::count(kGeneral, keyword) > 0 || has_no_effect(keyword, value)) continue;
      refuse(value, "this keyword cannot be enforced; remove it");
    }
  }
}

Types implied_types(SchemaReader& reader, const Schema& schema) {
  Types types = 0;
  for (const auto& [keyword, type] : kLimits) types |= reader.all(schema, keyword).empty() ? 0 : type;
  return types;
}

}  // namespace wayra::grammar
