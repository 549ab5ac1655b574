#include "text/reply/tools.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/printable.h"

namespace wayra::reply {

Json complete_tools(const Json* tools) {
  if (tools == nullptr || tools->is_null()) return Json::array();
  require(tools->is_array(), "tools must be an array, not {}", tools->type_name());
  Json complete = *tools;
  std::set<std::string> names;
  for (Json& tool : complete) {
    const size_t index = names.size();
    require(has_function_name(tool), "tools[{}] must be a function with a name", index);
    const std::string name = name_of(tool);
    require(!name.empty() && name.size() <= kMaxNameBytes && std::ranges::all_of(name, is_name_byte),
            "tools[{}]: the name '{}' must have 1 to {} bytes, and no spaces, quotes or brackets", index,
            printable(name), kMaxNameBytes);
    require(names.insert(name).second, "tools[{}]: the name '{}' is used twice", index, printable(name));
    Json& function = tool["function"];
    if (function["description"].is_null()) function["description"] = "";
    Json& parameters = function["parameters"];
    if (parameters.empty()) parameters = {{"type", "object"}, {"properties", Json::object()}};
    require(parameters.is_object(), "tools[{}]: parameters must be a JSON Schema object", index);
  }
  return complete;
}

bool has_function_name(const Json& tool) {
  return tool.contains("function") && tool["function"].contains("name") && tool["function"]["name"].is_string();
}

const std::string& name_of(const Json& tool) { return tool.at("function").at("name").get_ref<const std::string&>(); }

const Json& parameters_of(const Json& tool) { return tool.at("function").at("parameters"); }

bool is_strict(const Json& tool) { return tool.at("function").value("strict", Json()) == true; }

ParameterTypes parameter_types(const Json& tool, size_t& steps) {
  using namespace grammar;
  SchemaReader reader(parameters_of(tool), steps);
  const auto types_of = [&](const Schema& schema) {
    try {
      return reader.possible_types(schema);
    } catch (const SchemaFault&) {
      return kAnyType;
    }
  };
  ParameterTypes types;
  try {
    for (std::vector<Schema> pending{reader.join({}, parameters_of(tool))}; !pending.empty();) {
      const Schema schema = std::move(pending.back());
      pending.pop_back();
      if (const Json* choice = reader.open_choice(schema)) {
        std::ranges::move(reader.branches(schema, *choice), std::back_inserter(pending));
        continue;
      }
      for (const Property& each : reader.properties(schema))
        types.declared[std::string(each.name)] |= types_of(each.schema);
      if (const Types others = types_of(reader.join_all(schema, "additionalProperties")); others != 0)
        types.others = others;
    }
  } catch (const SchemaFault&) {
    return {};
  }
  return types;
}

}  // namespace wayra::reply
