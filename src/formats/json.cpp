#include "formats/json.h"

#include "base/error.h"
#include "base/printable.h"
#include "base/text_file.h"

namespace wayra {
namespace {

// A value takes up to 150 bytes of memory for two of text. The largest real tokenizer.json has two million.
constexpr size_t kMaxFileValues = size_t{1} << 23;

// The library's parser has no limits of its own, and its callbacks make it quadratic.
void check_limits(std::string_view text, std::string_view source) {
  int64_t depth = 0;
  size_t values = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    const char letter = text[i];
    if (letter == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += letter == '\\';
    } else {
      const bool opens = letter == '[' || letter == '{';
      depth += opens - (letter == ']' || letter == '}');
      values += opens || letter == ',';
    }
  }
  require(depth <= kMaxJsonDepth, "{} nests deeper than the limit of {} levels", source, kMaxJsonDepth);
  require(values <= kMaxFileValues, "{} has more than the limit of {} values", source, kMaxFileValues);
}

}  // namespace

nlohmann::json parse_json(std::string_view text, std::string_view source) {
  check_limits(text, source);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    fail("{} is not valid JSON: {}", source, printable(error.what()));
  }
}

nlohmann::json read_json_file(const std::filesystem::path& path) {
  return parse_json(read_model_text(path), path.native());
}

}  // namespace wayra
