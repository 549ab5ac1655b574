#include <unordered_map>
#include <vector>

#include "base/keyed_hash.h"
#include "base/printable.h"
#include "formats/json.h"

namespace wayra {
namespace {

using Json = nlohmann::ordered_json;

// The library's own builder searches an ordered object for each key that it adds, and does not know where it is.
class Builder final : public Json::json_sax_t {
 public:
  explicit Builder(std::string_view source) : source_(source) {}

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
    std::unordered_map<std::string_view, std::ptrdiff_t, KeyedHash> places;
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
    throw JsonError(fmt::format("{}{} {}", source_, place, fault), path);
  }

  std::string_view source_;
  std::vector<Level> levels_{1};  // the first holds the result
  size_t values_ = 0;
};

}  // namespace

Json parse_ordered_json(std::string_view text, std::string_view source) {
  Builder builder(source);
  Json::sax_parse(text, &builder);
  return builder.take();
}

}  // namespace wayra
