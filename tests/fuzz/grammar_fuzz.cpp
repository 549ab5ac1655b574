#include <cstdlib>
#include <nlohmann/json.hpp>

#include "../text/grammar_helpers.h"
#include "base/error.h"
#include "formats/json.h"
#include "text/grammar/json_schema.h"

// The input is a JSON Schema if it starts with a brace, and otherwise GBNF. Its bytes also choose the tokens.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wayra;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const bool is_schema = input.starts_with('{');
  try {
    GrammarMatcher matcher =
        testing::matcher_of(is_schema ? json_schema_to_gbnf(parse_ordered_json(input, "")) : input);
    std::string text;
    for (const uint8_t choice : input.substr(0, 64)) {
      const std::vector<TokenId> tokens = testing::allowed_tokens(matcher);
      if (tokens.empty() && !is_schema) break;
      const TokenId token = tokens.at(tokens.size() - 1 - choice % tokens.size());
      if (!matcher.accept(token)) std::abort();
      if (testing::small_tokenizer().ends_generation(token)) break;
      text += testing::small_tokenizer().bytes(token);
    }
    if (is_schema && matcher.complete() && !nlohmann::ordered_json::accept(text)) std::abort();
  } catch (const Error& error) {
    // A generated grammar may be too large, but never malformed.
    const std::string_view message = error.what();
    if (is_schema && message.starts_with("grammar, line") && message.find("limit") == message.npos) std::abort();
  }
  return 0;
}
