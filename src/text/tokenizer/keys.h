#pragma once

// The metadata keys of a tokenizer.
namespace wayra::tokenizer::keys {

inline constexpr const char* kModel = "tokenizer.ggml.model";
inline constexpr const char* kPre = "tokenizer.ggml.pre";
inline constexpr const char* kTokens = "tokenizer.ggml.tokens";
inline constexpr const char* kTypes = "tokenizer.ggml.token_type";
inline constexpr const char* kScores = "tokenizer.ggml.scores";
inline constexpr const char* kMerges = "tokenizer.ggml.merges";

inline constexpr const char* kBos = "tokenizer.ggml.bos_token_id";
inline constexpr const char* kEos = "tokenizer.ggml.eos_token_id";
inline constexpr const char* kAllEos = "tokenizer.ggml.eos_token_ids";
inline constexpr const char* kEndOfTurn = "tokenizer.ggml.eot_token_id";
inline constexpr const char* kEndOfMessage = "tokenizer.ggml.eom_token_id";
inline constexpr const char* kUnknown = "tokenizer.ggml.unknown_token_id";
inline constexpr const char* kSeparator = "tokenizer.ggml.seperator_token_id";  // GGUF's spelling
inline constexpr const char* kClass = "tokenizer.ggml.cls_token_id";
inline constexpr const char* kPadding = "tokenizer.ggml.padding_token_id";
inline constexpr const char* kMask = "tokenizer.ggml.mask_token_id";
inline constexpr const char* kAddBos = "tokenizer.ggml.add_bos_token";
inline constexpr const char* kAddEos = "tokenizer.ggml.add_eos_token";

inline constexpr const char* kAddSpacePrefix = "tokenizer.ggml.add_space_prefix";
inline constexpr const char* kPrependScheme = "tokenizer.ggml.metaspace.prepend_scheme";
inline constexpr const char* kNfc = "tokenizer.ggml.normalizer.nfc";
inline constexpr const char* kLowercase = "tokenizer.ggml.normalizer.lowercase";
inline constexpr const char* kStripAccents = "tokenizer.ggml.normalizer.strip_accents";

// What tokenizer.json can say and GGUF has no key for. Other programs ignore these.
inline constexpr const char* kMergeByRank = "tokenizer.wayra.merge_by_rank";
inline constexpr const char* kIgnoreMerges = "tokenizer.wayra.ignore_merges";
inline constexpr const char* kStripBefore = "tokenizer.wayra.strip_before_ids";
inline constexpr const char* kStripAfter = "tokenizer.wayra.strip_after_ids";

}  // namespace wayra::tokenizer::keys
