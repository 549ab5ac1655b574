#include "server/json.h"

#include <utility>

namespace wayra::server {

Json parse_body(std::string_view text) {
  try {
    return parse_ordered_json(text, "the body");
  } catch (const JsonError& error) {
    throw ApiError(Status::bad_request, error.what(), error.path);
  }
}

std::optional<Json> parse_object(std::string_view text) {
  try {
    Json json = parse_body(text);
    if (json.is_object()) return std::make_optional(std::move(json));
    return std::nullopt;
  } catch (const ApiError&) {
    return std::nullopt;
  }
}

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

HttpResponse json_response(const Json& json) {
  return {.content_type = "application/json; charset=utf-8", .body = dump(json)};
}

std::string data_event(const Json& json) { return "data: " + dump(json) + "\n\n"; }

std::string typed_event(const Json& json) {
  return "event: " + json.at("type").get_ref<const std::string&>() + "\n" + data_event(json);
}

}  // namespace wayra::server
