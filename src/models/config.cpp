#include "models/config.h"

#include <algorithm>

#include "base/error.h"
#include "base/printable.h"
#include "formats/json.h"

namespace wayra {
namespace {

using Json = nlohmann::json;

std::string shown(const Json& value) {
  std::string text = value.dump();
  std::ranges::replace(text, '"', '\'');  // which `printable` would escape
  return printable(text);
}

}  // namespace

Config::Config(const std::filesystem::path& folder, const std::string& file)
    : object_(std::make_shared<Json>(read_json_file(folder / file))), file_(file) {
  require(object_->is_object(), "{} does not hold a JSON object", (folder / file).string());
}

Config::Config(std::shared_ptr<const Json> object, std::string file, std::string path)
    : object_(std::move(object)), file_(std::move(file)), path_(std::move(path)) {}

std::vector<Config> Config::list(const std::filesystem::path& folder, const std::string& file) {
  const auto items = std::make_shared<const Json>(read_json_file(folder / file));
  require(items->is_array(), "{} does not hold a JSON list", file);
  std::vector<Config> objects;
  for (const Json& item : *items) objects.push_back({{items, &item}, file, ""});
  return objects;
}

Config Config::language_model() const {
  if (!has("text_config")) return *this;
  Config inner = object("text_config");
  // Checkpoints say in either place that the output is tied.
  if (!flag("tie_word_embeddings", false)) return inner;
  auto tied = std::make_shared<Json>(*inner.object_);
  (*tied)["tie_word_embeddings"] = true;
  return {std::move(tied), file_, inner.path_};
}

Config Config::with_defaults(std::string_view defaults) const {
  auto merged = std::make_shared<Json>(parse_json(defaults, "a family's defaults"));
  for (const auto& [key, value] : object_->get_ref<const Json::object_t&>()) (*merged)[key] = value;
  return {std::move(merged), file_, path_};
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  for (const auto& member : object_->get_ref<const Json::object_t&>()) keys.push_back(member.first);
  return keys;
}

bool Config::is_text(const std::string& key, std::string_view text) const {
  return has(key) && object_->at(key).is_string() && object_->at(key).get_ref<const std::string&>() == text;
}

bool Config::has(const std::string& key) const { return object_->contains(key) && !object_->at(key).is_null(); }
bool Config::is_null(const std::string& key) const { return object_->contains(key) && !has(key); }

template <class T>
T Config::get(const std::string& key, bool (*fits)(const Json&), const char* kind, std::optional<T> fallback) const {
  if (!has(key)) {
    if (!fallback) fail("{} lacks {}{}", file_, path_, key);
    return *std::move(fallback);
  }
  const Json& value = object_->at(key);
  if (!fits(value)) fail("{}{} in {} is {}, but must be {}", path_, key, file_, shown(value), kind);
  return value.get<T>();
}

uint32_t Config::natural(const std::string& key, std::optional<uint32_t> fallback) const {
  const auto fits = [](const Json& value) { return value.is_number_unsigned() && value.get<uint64_t>() <= INT32_MAX; };
  return get(key, fits, "a whole number below 2^31", fallback);
}

uint32_t Config::count(const std::string& key, std::optional<uint32_t> fallback) const {
  const uint32_t value = natural(key, fallback);
  require(value > 0, "{}{} in {} must be above 0", path_, key, file_);
  return value;
}

double Config::number(const std::string& key, std::optional<double> fallback) const {
  return get(key, [](const Json& value) { return value.is_number(); }, "a number", fallback);
}

bool Config::flag(const std::string& key, bool fallback) const {
  return get<bool>(key, [](const Json& value) { return value.is_boolean(); }, "true or false", fallback);
}

std::string Config::text(const std::string& key, std::optional<std::string> fallback) const {
  return get(key, [](const Json& value) { return value.is_string(); }, "a string", std::move(fallback));
}

std::vector<std::string> Config::texts(const std::string& key) const {
  const auto fits = [](const Json& value) {
    return value.is_array() &&
           std::all_of(value.begin(), value.end(), [](const Json& item) { return item.is_string(); });
  };
  return get(key, fits, "a list of strings", std::optional(std::vector<std::string>{}));
}

std::vector<float> Config::numbers(const std::string& key) const {
  const auto fits = [](const Json& value) {
    return value.is_array() &&
           std::all_of(value.begin(), value.end(), [](const Json& item) { return item.is_number(); });
  };
  return get<std::vector<float>>(key, fits, "a list of numbers", std::nullopt);
}

Config Config::object(const std::string& key) const {
  Json value = get<Json>(
      key, [](const Json& held) { return held.is_object(); }, "an object", std::make_optional(Json::object()));
  return {std::make_shared<Json>(std::move(value)), file_, path_ + key + "."};
}

void Config::refuse(const std::string& key) const {
  fail("{} sets {}{} to {}, which is not implemented", file_, path_, key, shown(object_->at(key)));
}

}  // namespace wayra
