// An input that starts with a brace is the files of kFiles, in parts (see parts.h). Any other is a GGUF vocabulary.
// Either way it is also the text to encode.

#include <array>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/error.h"
#include "parts.h"
#include "text/tokenizer/import.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace {

namespace keys = wayra::tokenizer::keys;

// After two bytes that choose the tokenizer, each line is a type and a token, or else a merge.
wayra::Metadata metadata_from(std::string_view input) {
  const auto specs = wayra::tokenizer::pre_tokenizer_specs();
  const std::vector<std::string> models = {"gpt2", "llama", "gemma4", "bert"};
  wayra::Metadata metadata;
  metadata.set(keys::kModel, models[static_cast<uint8_t>(input[0]) % models.size()]);
  metadata.set(keys::kPre, std::string(specs[static_cast<uint8_t>(input[1]) % specs.size()].names[0]));

  std::vector<std::string> tokens;
  std::vector<std::string> merges;
  std::vector<int32_t> types;
  for (input.remove_prefix(2); !input.empty();) {
    const std::string_view line = input.substr(0, input.find('\n', 1));
    const int type = line.back() & 7;
    (type == 7 ? merges : tokens).emplace_back(line.substr(1, line.size() - 2));
    if (type != 7) types.push_back(type);
    input.remove_prefix(line.size());
  }
  metadata.set(keys::kTokens, std::move(tokens));
  metadata.set(keys::kTypes, std::move(types));
  metadata.set(keys::kMerges, std::move(merges));
  return metadata;
}

wayra::Metadata imported_from(std::string_view input) {
  constexpr auto kFiles = std::to_array<std::string_view>(
      {"tokenizer.json", "tokenizer_config.json", "config.json", "chat_template.json", "chat_template.jinja"});
  constexpr int64_t kRows = 64;  // which also keeps one large id from making millions of tokens
  wayra::Metadata metadata;
  wayra::import_tokenizer(wayra::fuzz::folder_with(kFiles, wayra::fuzz::split_parts(input, kFiles.size())), kRows,
                          metadata);
  return metadata;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input = wayra::fuzz::as_text(data, size);
  if (size < 2) return 0;
  try {
    const wayra::Tokenizer tokenizer(input.starts_with('{') ? imported_from(input) : metadata_from(input));
    const std::vector<wayra::TokenId> tokens = tokenizer.encode(input);
    for (const wayra::TokenId token : tokens) {
      if (token < 0 || token >= tokenizer.size()) std::abort();
    }
    tokenizer.decode(tokens);
  } catch (const wayra::Error&) {
    return 0;
  }
  return 0;
}
