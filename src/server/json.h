#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "formats/json.h"
#include "server/http.h"

namespace wayra::server {

// Ordered, since the order of a tool's or a schema's keys reaches the model.
using Json = nlohmann::ordered_json;

// Takes linear time. Throws an ApiError that names the field in which the text goes wrong, or the limit that it passes.
Json parse_body(std::string_view text);

// Nothing unless the text is a whole JSON object.
std::optional<Json> parse_object(std::string_view text);

// Bytes that are not UTF-8 become U+FFFD.
std::string dump(const Json& json);

HttpResponse json_response(const Json& json);

// A server-sent event, and one that is named after its "type".
std::string data_event(const Json& json);
std::string typed_event(const Json& json);

}  // namespace wayra::server
