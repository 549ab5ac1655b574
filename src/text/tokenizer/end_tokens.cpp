#include "text/tokenizer/end_tokens.h"

#include <algorithm>
#include <array>

#include "text/tokenizer/keys.h"

namespace wayra::tokenizer {
namespace {

constexpr auto kMarkers = std::to_array<std::string_view>(
    {"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>", "<|return|>",
     "<|call|>", "<|calls|>", "<|flush|>", "<end_of_turn>", "<end_of_utterance>", "<turn|>", "<|tool_response>",
     "<｜end▁of▁sentence｜>"});

// These are ordinary text in some vocabularies: Qwen and Gemma write HTML with their "</s>".
constexpr auto kEndsIfControl =
    std::to_array<std::string_view>({"</s>", "<eos>", "<EOT>", "[EOT]", "[EOS]", "[e~[", "<|fim_pad|>", "<fim_pad>",
                                     "<|repo_name|>", "<reponame>", "<|file_sep|>"});

}  // namespace

bool is_end_of_turn_marker(std::string_view spelled) {
  return spelled.starts_with('<') && std::ranges::find(kMarkers, spelled) != kMarkers.end();
}

std::vector<TokenId> find_end_tokens(const Metadata& metadata, const Vocabulary& vocabulary,
                                     std::optional<TokenId> eos) {
  std::vector<TokenId> ends;
  for (TokenId token = 0; token < vocabulary.size(); ++token) {
    if (!vocabulary.is_control(token)) continue;
    const std::string_view spelled = vocabulary.bytes(token);
    if (is_end_of_turn_marker(spelled) || std::ranges::find(kEndsIfControl, spelled) != kEndsIfControl.end()) {
      ends.push_back(token);
    }
  }

  // In Harmony and its like, <|end|> closes one message of a reply that goes on.
  const auto spelled_as = [&](std::string_view text) {
    return [&vocabulary, text](TokenId token) { return vocabulary.bytes(token) == text; };
  };
  if (std::ranges::any_of(ends, spelled_as("<|return|>")) || std::ranges::any_of(ends, spelled_as("<|flush|>"))) {
    std::erase_if(ends, spelled_as("<|end|>"));
  }

  for (const std::optional<TokenId> token :
       {eos, vocabulary.named(metadata, keys::kEndOfTurn), vocabulary.named(metadata, keys::kEndOfMessage)}) {
    if (token) ends.push_back(*token);
  }
  for (const TokenId token : vocabulary.named_list(metadata, keys::kAllEos)) ends.push_back(token);
  std::ranges::sort(ends);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  return ends;
}

}  // namespace wayra::tokenizer
