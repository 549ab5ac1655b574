#include "text/jinja/importer.h"

#include "formats/json.h"
#include "text/jinja/limits.h"

namespace wayra::jinja {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kBytesPerValue = 32;

Value scalar(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return Integer{json.get<uint64_t>()};
  if (json.is_number_integer()) return json.get<int64_t>();
  return json.is_number_float() ? Value(json.get<double>()) : Value(None{});
}

}  // namespace

Dict Importer::object(const Json& json) {
  Dict dict;
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) dict.set(text(key), value(item));
  return dict;
}

Value Importer::value(const Json& json) {
  const DepthGuard guard(depth_, kMaxNesting);
  bytes_ += kBytesPerValue;
  if (json.is_string()) return text(json.get_ref<const std::string&>());
  if (json.is_object()) return object(json);
  if (!json.is_array()) return scalar(json).with_origin(Origin::data);
  std::vector<Value> items;
  for (const Json& item : json) items.push_back(value(item));
  return List(std::move(items));
}

Text Importer::text(const std::string& string) {
  bytes_ += string.size();
  return {string, Origin::data};
}

Value from_json(std::string_view text) {
  Budget::spend_steps(text.size());
  return Importer().value(parse_ordered_json(text, "the argument of from_json"));
}

}  // namespace wayra::jinja
