#include "text/grammar/schema_reader.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/printable.h"

namespace wayra::grammar {
namespace {

constexpr size_t kMaxSteps = 10'000'000;
constexpr int kMaxLookDepth = 8;  // past it, the answer is "maybe"

const Json* find(const Json& part, std::string_view keyword) {
  const auto found = part.find(keyword);
  return found == part.end() ? nullptr : &*found;
}

std::optional<std::string> path_to(const Json& place, const Json& from) {
  if (&from == &place) return "";
  if (!from.is_structured()) return std::nullopt;
  for (const auto& entry : from.items()) {
    if (const auto rest = path_to(place, entry.value())) return "/" + entry.key() + *rest;
  }
  return std::nullopt;
}

bool holds(const std::vector<const Json*>& values, const Json& value) {
  return std::ranges::any_of(values, [&](const Json* held) { return *held == value; });
}

Types named_types(const Json& type) {
  constexpr std::pair<std::string_view, Types> kNames[] = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kInteger | kFraction},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  Types types = 0;
  if (type.is_array()) {
    for (const Json& name : type) types |= named_types(name);
    return types;
  }
  for (const auto& [name, named] : kNames) {
    if (type.is_string() && type.get_ref<const std::string&>() == name) return named;
  }
  refuse(type, "a type must be null, boolean, integer, number, string, array or object");
}

}  // namespace

Types type_of(const Json& value) {
  if (value.is_number()) return std::trunc(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_string() ? kString : value.is_boolean() ? kBoolean : kNull;
}

std::string SchemaFault::message(const Json& document) const {
  return fmt::format("JSON Schema, at #{}: {}", printable(path_to(*place_, document).value_or("")), what());
}

void refuse(const Json& place, const std::string& reason) { throw SchemaFault(place, reason); }

void SchemaReader::spend(size_t steps) {
  steps_ += steps;
  require(steps_ <= kMaxSteps, "JSON Schema: it is past the limit of cost; use fewer properties or combinations");
}

const Json& SchemaReader::target(const Json& reference) {
  if (!reference.is_string() || !reference.get_ref<const std::string&>().starts_with('#')) {
    refuse(reference, "only references within the schema, which start with '#', are followed");
  }
  const auto& text = reference.get_ref<const std::string&>();
  const Json*& found = targets_[text];
  if (found != nullptr) return *found;
  try {
    const Json::json_pointer pointer(text.substr(1));
    spend(document_.at(pointer.parent_pointer()).size());
    return *(found = &document_.at(pointer));
  } catch (const Json::exception&) {
    refuse(reference, fmt::format("there is no {}", printable(text)));
  }
}

Schema SchemaReader::join(Schema schema, const Json& more) {
  constexpr size_t kStepsPerPart = 20;
  for (std::vector<const Json*> pending{&more}; !pending.empty();) {
    const Json& part = *pending.back();
    pending.pop_back();
    if (!part.is_object() && !part.is_boolean()) refuse(part, "a schema must be an object or a boolean");
    spend(kStepsPerPart + schema.parts.size() + part.size());
    if (part == true || part.empty() || std::ranges::count(schema.parts, &part) > 0) continue;
    // Leaving out a bare reference lets all its uses share one rule. One that refers to another might be a cycle.
    const Json* reference = find(part, "$ref");
    if (reference != nullptr) pending.push_back(&target(*reference));
    if (reference == nullptr || part.size() > 1 || pending.back()->contains("$ref")) schema.parts.push_back(&part);
    if (const Json* list = find(part, "allOf")) {
      if (!list->is_array()) refuse(*list, "it must be an array");
      for (size_t i = list->size(); i > 0; --i) pending.push_back(&(*list)[i - 1]);
    }
  }
  return schema;
}

std::vector<const Json*> SchemaReader::all(const Schema& schema, std::string_view keyword) {
  std::vector<const Json*> values;
  for (const Json* part : schema.parts) {
    spend(part->size());
    if (const Json* value = find(*part, keyword)) values.push_back(value);
  }
  return values;
}

Schema SchemaReader::join_all(const Schema& schema, std::string_view keyword) {
  Schema joined;
  for (const Json* value : all(schema, keyword)) joined = join(std::move(joined), *value);
  return joined;
}

const Json* SchemaReader::open_choice(const Schema& schema) {
  for (const std::string_view keyword : {"anyOf", "oneOf"}) {
    for (const Json* list : all(schema, keyword)) {
      if (!list->is_array() || list->empty()) refuse(*list, "it must be an array of one schema or more");
      spend(schema.decided.size());
      if (std::ranges::count(schema.decided, list) == 0) return list;
    }
  }
  return nullptr;
}

std::vector<Schema> SchemaReader::branches(const Schema& schema, const Json& choice) {
  Schema base = schema;
  base.decided.push_back(&choice);
  std::vector<Schema> result;
  for (const Json& member : choice) result.push_back(join(base, member));
  return result;
}

Types SchemaReader::stated_types(const Schema& schema) {
  Types types = kAnyType;
  for (const Json* part : schema.parts) {
    if (part->is_boolean()) return 0;
    const Json *type = find(*part, "type"), *nullable = find(*part, "nullable");
    spend(part->size() + (type != nullptr ? type->size() : 0));
    if (type != nullptr) types &= named_types(*type) | (nullable != nullptr && *nullable == true ? kNull : 0);
  }
  return types;
}

Types SchemaReader::possible_types(const Schema& schema, int depth) {
  Types types = 0;
  if (const auto values = constants(schema)) {
    for (const Json* value : *values) types |= type_of(*value);
    return types;
  }
  const Json* choice = depth < kMaxLookDepth ? open_choice(schema) : nullptr;
  if (choice == nullptr) return stated_types(schema);
  for (const Schema& branch : branches(schema, *choice)) types |= possible_types(branch, depth + 1);
  return types;
}

std::optional<std::vector<const Json*>> SchemaReader::constants(const Schema& schema) {
  std::optional<std::vector<const Json*>> values;
  const auto restrict_to = [&](std::vector<const Json*> allowed) {
    spend(allowed.size() * (values ? values->size() : 1));
    if (values) std::erase_if(allowed, [&](const Json* value) { return !holds(*values, *value); });
    values = std::move(allowed);
  };
  for (const Json* value : all(schema, "const")) restrict_to({value});
  for (const Json* list : all(schema, "enum")) {
    if (!list->is_array()) refuse(*list, "it must be an array");
    std::vector<const Json*> allowed;
    for (const Json& value : *list) allowed.push_back(&value);
    restrict_to(std::move(allowed));
  }
  const Types types = stated_types(schema);
  if (values) std::erase_if(*values, [&](const Json* value) { return (type_of(*value) & types) == 0; });
  return values;
}

std::vector<Property> SchemaReader::properties(const Schema& schema) {
  std::vector<Property> list;
  std::map<std::string_view, size_t> index;
  std::map<std::pair<const Json*, std::string_view>, const Json*> declared;  // by part and name
  const auto named = [&](std::string_view name) -> Property& {
    spend(1 + name.size() + schema.parts.size());
    if (index.try_emplace(name, list.size()).second) list.push_back({name});
    return list[index[name]];
  };
  for (const Json* part : schema.parts) {
    const Json* members = find(*part, "properties");
    if (members == nullptr) continue;
    if (!members->is_object()) refuse(*members, "it must be an object");
    for (const auto& [name, member] : members->get_ref<const Json::object_t&>())
      declared[{part, named(name).name}] = &member;
  }
  for (const Json* names : all(schema, "required")) {
    if (!names->is_array()) refuse(*names, "it must be an array of names");
    for (const Json& name : *names) {
      if (!name.is_string()) refuse(name, "it must be a string");
      named(name.get_ref<const std::string&>()).required = true;
    }
  }
  for (const Json* part : schema.parts) {
    const Json* additional = find(*part, "additionalProperties");
    for (Property& property : list) {
      const auto own = declared.find({part, property.name});
      const Json* member = own != declared.end() ? own->second : additional;
      if (member != nullptr) property.schema = join(std::move(property.schema), *member);
    }
  }
  return list;
}

bool SchemaReader::are_disjoint(const Schema& one, const Schema& other, int depth) {
  Schema both = one;
  for (const Json* part : other.parts) both = join(std::move(both), *part);
  both.decided.insert(both.decided.end(), other.decided.begin(), other.decided.end());
  const Types types = possible_types(both);
  if (types != kObject || depth >= kMaxLookDepth) return types == 0;
  return std::ranges::any_of(properties(both), [&](const Property& property) {
    return property.required && are_disjoint(property.schema, {}, depth + 1);
  });
}

}  // namespace wayra::grammar
