#include "text/tokenizer/special_tokens.h"

#include <algorithm>
#include <string>

#include "base/ascii.h"
#include "base/error.h"
#include "text/tokenizer/keys.h"

namespace wayra::tokenizer {
namespace {

// Real vocabularies have at most 200 KiB, and the trie takes about 50 times as much.
constexpr size_t kMaxSpecialBytes = size_t{8} << 20;
// Each byte of a text may start a near match of this length. Real ones stay below 100.
constexpr size_t kMaxOneSpecialBytes = 512;

// Phi-3's files do not record that its markers swallow the whitespace after them; only the name tells.
bool is_phi3(const Metadata& metadata) {
  const std::string name = lower_case(metadata.text("general.name").value_or(""));
  return name.find("phi-3") != std::string::npos || name.find("phi3") != std::string::npos;
}

std::vector<bool> as_flags(const std::vector<TokenId>& tokens, TokenId vocabulary_size) {
  std::vector<bool> flags(vocabulary_size);
  for (const TokenId token : tokens) flags[token] = true;
  return flags;
}

}  // namespace

SpecialTokens::SpecialTokens(const Metadata& metadata, const Vocabulary& vocabulary) : nodes_(1) {
  const std::vector<std::string>& spellings = *metadata.texts(keys::kTokens);
  std::vector<TokenId> tokens;
  size_t total_bytes = 0;
  for (TokenId token = 0; token < vocabulary.size(); ++token) {
    const bool special = vocabulary.is_control(token) || vocabulary.kind(token) == TokenKind::kUserDefined;
    if (!special || spellings[token].empty()) continue;
    require(spellings[token].size() <= kMaxOneSpecialBytes, "{}: special token {} has {} bytes; the limit is {}",
            keys::kTokens, token, spellings[token].size(), kMaxOneSpecialBytes);
    tokens.push_back(token);
    total_bytes += spellings[token].size();
  }
  require(total_bytes <= kMaxSpecialBytes, "{}: the special tokens have {} bytes in all; the limit is {}",
          keys::kTokens, total_bytes, kMaxSpecialBytes);
  children_ = PairTable<uint32_t>(total_bytes);

  const auto strips_before = as_flags(vocabulary.named_list(metadata, keys::kStripBefore), vocabulary.size());
  const auto strips_after = as_flags(vocabulary.named_list(metadata, keys::kStripAfter), vocabulary.size());
  const bool phi3 = metadata.find(keys::kStripAfter) == nullptr && is_phi3(metadata);
  for (const TokenId token : tokens) {
    const std::string& text = spellings[token];
    const bool phi3_marker = phi3 && text != "<unk>" && text != "<s>" && text != "<|endoftext|>";
    add(text) = {.token = token,
                 .size = static_cast<uint32_t>(text.size()),
                 .control = vocabulary.is_control(token),
                 .strips_before = strips_before[token],
                 .strips_after = strips_after[token] || phi3_marker};
  }
}

SpecialTokens::Special& SpecialTokens::add(std::string_view text) {
  first_bytes_[static_cast<uint8_t>(text[0])] = true;
  uint32_t node = 0;
  for (const char byte : text) {
    node = children_.insert(node, static_cast<uint8_t>(byte), static_cast<uint32_t>(nodes_.size()));
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  return nodes_[node];
}

const SpecialTokens::Special* SpecialTokens::longest_at(std::string_view text, size_t trusted) const {
  const Special* longest = nullptr;
  uint32_t node = 0;
  for (const char byte : text) {
    const uint32_t* child = children_.find(node, static_cast<uint8_t>(byte));
    if (child == nullptr) break;
    node = *child;
    const Special& special = nodes_[node];
    if (special.token != kNoToken && (!special.control || special.size <= trusted)) longest = &special;
  }
  return longest;
}

}  // namespace wayra::tokenizer
