#include "described_model.h"

#include <algorithm>

#include "formats/json.h"
#include "formats/validation.h"

namespace wayra::fuzz {
namespace {

using Json = nlohmann::ordered_json;

constexpr int64_t kMaxElements = 1 << 14;

std::span<const std::byte> values_for(const Shape& shape) {
  static const std::vector<float> kValues = [] {
    std::vector<float> values(kMaxElements);
    for (size_t index = 0; index < values.size(); ++index) values[index] = static_cast<float>(index % 7 + 1) / 16;
    return values;
  }();
  require(shape.elements() <= kMaxElements, "a tensor is too large to describe");
  return std::as_bytes(std::span(kValues).first(shape.elements()));
}

Json parse_object(std::string_view text) {
  Json json = parse_ordered_json(text, "the description");
  require(json.is_object(), "the description is no object");
  return json;
}

template <class T>
Metadata::Value one_or_many(const Json& json, bool (Json::*is_kind)() const noexcept) {
  require(std::all_of(json.begin(), json.end(), [&](const Json& item) { return (item.*is_kind)(); }), "mixed kinds");
  if (!json.is_array()) return Metadata::Value(std::in_place_type<T>, json.get<T>());
  std::vector<T> items;
  for (const Json& item : json) items.push_back(item.get<T>());
  return items;
}

Metadata::Value value_of(const Json& json) {
  require(!json.is_object() && !json.is_null(), "GGUF has no such value");
  const Json& first = json.is_array() && !json.empty() ? json.front() : json;
  if (first.is_boolean()) return one_or_many<bool>(json, &Json::is_boolean);
  if (first.is_string()) return one_or_many<std::string>(json, &Json::is_string);
  if (first.is_number_float()) return one_or_many<float>(json, &Json::is_number);
  return one_or_many<int64_t>(json, &Json::is_number_integer);
}

}  // namespace

std::vector<HostTensor> described_tensors(std::string_view json) {
  std::vector<HostTensor> tensors;
  const Json object = parse_object(json);
  for (const auto& [name, listed] : object.get_ref<const Json::object_t&>()) {
    require(listed.is_array() && listed.size() <= kMaxDims, "this is no shape");
    std::vector<uint64_t> extents;
    for (const Json& extent : listed) extents.push_back(extent.is_number_unsigned() ? extent.get<uint64_t>() : 0);
    const Shape shape = validation::checked_shape(name, Type::F32, extents);
    tensors.push_back({name, Type::F32, shape, values_for(shape)});
  }
  return tensors;
}

Metadata described_metadata(std::string_view json) {
  Metadata metadata;
  const Json object = parse_object(json);
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) metadata.set(key, value_of(value));
  return metadata;
}

}  // namespace wayra::fuzz
