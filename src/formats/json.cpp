#include "formats/json.h"

#include "base/error.h"
#include "base/printable.h"
#include "base/text_file.h"

namespace wayra {
namespace {

constexpr size_t kMaxJsonFileBytes = size_t{128} << 20;

// The library's parser has no limit of its own, and its callbacks make it quadratic.
bool nests_too_deeply(std::string_view text) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    const char letter = text[i];
    if (letter == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += letter == '\\';
    } else {
      depth += (letter == '[' || letter == '{') - (letter == ']' || letter == '}');
    }
  }
  return depth > kMaxJsonDepth;
}

}  // namespace

nlohmann::json parse_json(std::string_view text, std::string_view source) {
  require(!nests_too_deeply(text), "{} nests deeper than the limit of {} levels", source, kMaxJsonDepth);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    fail("{} is not valid JSON: {}", source, printable(error.what()));
  }
}

nlohmann::json read_json_file(const std::filesystem::path& path) {
  // A pipe in a model's folder would block the reader for ever.
  require(!std::filesystem::is_other(path), "{} is not a regular file", path.native());
  return parse_json(read_text_file(path, kMaxJsonFileBytes), path.native());
}

}  // namespace wayra
