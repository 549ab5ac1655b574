#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "text/grammar/grammar.h"
#include "text/reply/reply_parser.h"
#include "text/tokenizer/keys.h"

namespace wayra::testing {

inline constexpr TokenId kEnd = 2, kFirstByte = 3, kFirstPiece = kFirstByte + 256;

// Every byte, some longer pieces, and the markers of the formats: as control tokens where their models have them so.
inline const Tokenizer& small_tokenizer() {
  static const Tokenizer tokenizer = [] {
    std::vector<std::string> tokens = {"<unk>", "<s>", "</s>"};
    std::vector<int32_t> types = {2, 3, 3};
    const auto add = [&](int32_t type, const std::vector<std::string>& more) {
      tokens.insert(tokens.end(), more.begin(), more.end());
      types.resize(tokens.size(), type);
    };
    for (int byte = 0; byte < 256; ++byte) add(6, {fmt::format("<0x{:02X}>", byte)});
    add(1, {"▁", "\"", "}", "]", ",", "\",", "\"}", "\":▁\"", "ab", "abc", "true", "12", "é", "日本", "\\n",
            "\n</parameter>"});
    add(4, {"<think>", "</think>", "<tool_call>", "</tool_call>", "</arg_value>", "<|\"|>"});
    add(3, {"<|im_start|>", "[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]", "<|python_tag|>", "<|start|>",
            "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|return|>", "<|tool_call>", "<tool_call|>",
            "<|channel>", "<channel|>"});
    Metadata metadata;
    metadata.set(tokenizer::keys::kModel, std::string("llama"));
    metadata.set(tokenizer::keys::kAddSpacePrefix, false);
    metadata.set(tokenizer::keys::kScores, std::vector<float>(tokens.size()));
    metadata.set(tokenizer::keys::kTokens, std::move(tokens));
    metadata.set(tokenizer::keys::kTypes, std::move(types));
    return Tokenizer(metadata);
  }();
  return tokenizer;
}

inline GrammarMatcher matcher_of(std::string_view gbnf) {
  static const GrammarCompiler compiler(small_tokenizer());
  return compiler.compile(gbnf);
}

// Markers in the text are offered as their tokens.
inline bool matches(std::string_view gbnf, std::string_view text) {
  GrammarMatcher matcher = matcher_of(gbnf);
  for (const TokenId token : small_tokenizer().encode(text, {.add_special = false})) {
    if (!matcher.accept(token)) return false;
  }
  return matcher.accept(kEnd);
}

inline std::vector<TokenId> allowed_tokens(GrammarMatcher& matcher) {
  std::vector<uint32_t> mask((small_tokenizer().size() + 31) / 32);
  matcher.fill_mask(mask);
  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < small_tokenizer().size(); ++token) {
    if ((mask[token / 32] >> token % 32 & 1) != 0) tokens.push_back(token);
  }
  return tokens;
}

// Parses the text in pieces of the given size, and joins the deltas that continue each other.
inline std::vector<ReplyDelta> parse_in_pieces(ReplyParser parser, std::string_view text, size_t piece_size) {
  std::vector<ReplyDelta> joined;
  const auto add = [&](const std::vector<ReplyDelta>& deltas) {
    for (const auto& [kind, more] : deltas) {
      if (joined.empty() || joined.back().kind != kind || kind == ReplyDelta::Kind::call) joined.push_back({kind, ""});
      joined.back().text += more;
    }
  };
  for (size_t at = 0; at < text.size(); at += piece_size) add(parser.push(text.substr(at, piece_size)));
  add(parser.finish());
  return joined;
}

}  // namespace wayra::testing
