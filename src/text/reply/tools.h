#pragma once

#include <nlohmann/json.hpp>

#include "text/reply/reply_syntax.h"

namespace wayra::reply {

using Json = nlohmann::ordered_json;

// Checks OpenAI's list of tools, which may be absent, and adds the description and parameters that templates expect.
Json complete_tools(const Json* tools);

// These two read calls as well.
bool has_function_name(const Json& tool);
const std::string& name_of(const Json& tool);

const Json& parameters_of(const Json& tool);
bool is_strict(const Json& tool);

// As far as the schema tells; a malformed one tells nothing.
ParameterTypes parameter_types(const Json& tool, size_t& steps);

}  // namespace wayra::reply
