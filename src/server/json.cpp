#include "server/json.h"

#include <unordered_map>
#include <utility>
#include <vector>

#include "base/printable.h"
#include "formats/json.h"

namespace wayra::server {
namespace {

// The library's own builder searches an ordered object for each key that it adds, and does not know where it is.
class Builder final : public Json::json_sax_t {
 public:
  Json take() { return std::move(levels_.front().values.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string&) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t&) override { return false; }
  bool start_object(size_t) override { return open(true); }
  bool start_array(size_t) override { return open(false); }
  bool end_array() override { return add(close().values); }

  bool key(std::string& name) override {
    levels_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_object() override {
    Level level = close();
    Json::object_t object;
    object.reserve(level.keys.size());
    std::unordered_map<std::string_view, std::ptrdiff_t> places;
    for (size_t i = 0; i < level.keys.size(); ++i) {
      const auto [place, is_new] = places.try_emplace(level.keys[i], std::ssize(object));
      if (is_new) object.emplace_back(level.keys[i], nullptr);
      object.begin()[place->second].second = std::move(level.values[i]);
    }
    return add(std::move(object));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string_view message = error.what();
    refuse("is not valid JSON: " + printable(message.substr(message.find(' ') + 1)));  // less the library's code
  }

 private:
  struct Level {
    bool is_object = false;
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    if (++values_ > kMaxJsonValues) refuse(fmt::format("has more than the limit of {} values", kMaxJsonValues));
    levels_.back().values.push_back(std::move(value));
    return true;
  }

  bool open(bool is_object) {
    if (levels_.size() > kMaxJsonDepth) refuse(fmt::format("nests deeper than the limit of {} levels", kMaxJsonDepth));
    levels_.push_back({is_object});
    return true;
  }

  Level close() {
    Level level = std::move(levels_.back());
    levels_.pop_back();
    return level;
  }

  [[noreturn]] void refuse(const std::string& fault) const {
    std::string path;
    for (size_t depth = 1; depth < levels_.size(); ++depth) {
      const Level& level = levels_[depth];
      if (!level.is_object) path += fmt::format("[{}]", level.values.size());
      if (level.keys.size() > level.values.size()) path += (path.empty() ? "" : ".") + level.keys.back();
    }
    path = printable(path);
    const std::string place = path.empty() ? "" : fmt::format(", at '{}',", path);
    throw ApiError(Status::bad_request, fmt::format("the body{} {}", place, fault), path);
  }

  std::vector<Level> levels_{1};  // the first holds the result
  size_t values_ = 0;
};

}  // namespace

Json parse_body(std::string_view text) {
  Builder builder;
  Json::sax_parse(text, &builder);
  return builder.take();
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
