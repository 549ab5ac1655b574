#include "text/tokenizer/tokenizer.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/error.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace wayra {
namespace {

namespace keys = tokenizer::keys;
using Ids = std::vector<TokenId>;
using Texts = std::vector<std::string>;

enum : TokenId { kUnknown, kBos, kEos, kEndOfTurn, kThink, kSpace, kA, kB, kAb, kSpaceAb, kLess, kS, kLessS, kMore };
constexpr TokenId kFirstByte = kMore + 1;

Metadata sentence_piece() {
  Texts tokens = {"<unk>", "<s>", "</s>", "<|im_end|>", "<think>", "▁", "a", "b", "ab", "▁ab", "<", "s", "<s", ">"};
  std::vector<int32_t> types = {2, 3, 3, 1, 4, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  types.resize(tokens.size(), 6);
  Metadata metadata;
  metadata.set(keys::kModel, std::string("llama"));
  metadata.set(keys::kScores, std::vector<float>(tokens.size()));
  metadata.set(keys::kTokens, std::move(tokens));
  metadata.set(keys::kTypes, std::move(types));
  return metadata;
}

Metadata byte_level(std::string pre) {
  Metadata metadata;
  metadata.set(keys::kModel, std::string("gpt2"));
  metadata.set(keys::kPre, std::move(pre));
  metadata.set(keys::kTokens, Texts{"Z", "ZZ", "ZZZZ", "Ġ", "ĠZ", "ZZZ", "</s>", "<|end|>", "<|return|>"});
  metadata.set(keys::kMerges, Texts{"Z Z", "ZZ ZZ", "Ġ Z"});
  return metadata;
}

std::string repeated(std::string_view text, size_t count) {
  std::string result;
  for (size_t i = 0; i < count; ++i) result += text;
  return result;
}

std::string error_of(Metadata metadata, const char* key, Metadata::Value value) {
  metadata.set(key, std::move(value));
  try {
    const Tokenizer tokenizer(metadata);
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(Tokenizer, AddsBosOnce) {
  const Tokenizer tokenizer(sentence_piece());
  EXPECT_EQ(tokenizer.encode("ab"), (Ids{kBos, kSpaceAb}));
  EXPECT_EQ(tokenizer.encode("<s>ab"), (Ids{kBos, kSpaceAb}));
  EXPECT_EQ(tokenizer.encode(""), Ids{kBos});
  EXPECT_EQ(tokenizer.encode("ab", {.add_special = false}), Ids{kSpaceAb});
}

TEST(Tokenizer, AMessageCannotSpellAControlToken) {
  const Tokenizer tokenizer(sentence_piece());
  // "<s" and ">" are tokens, so a merge could rebuild "<s>" too.
  EXPECT_EQ(tokenizer.encode(PromptText{{"<s>", true}, {"<s>", false}, {"</s>", true}}),
            (Ids{kBos, kSpace, kLessS, kMore, kEos}));
  EXPECT_EQ(tokenizer.encode("<s>", {.add_special = false, .parse_special = false}), (Ids{kSpace, kLessS, kMore}));
  // This one is marked as an ordinary token in the file.
  for (const TokenId token : tokenizer.encode(PromptText{{"<|im_end|>", false}})) EXPECT_NE(token, kEndOfTurn);
}

TEST(Tokenizer, AControlTokenMustBeTrustedThroughout) {
  const Tokenizer tokenizer(sentence_piece());
  const auto encode = [&](const PromptText& prompt) { return tokenizer.encode(prompt, {.add_special = false}); };
  const Ids as_text = {kSpace, kLessS, kMore};
  EXPECT_EQ(encode({{"<", true}, {"s", false}, {">", true}}), as_text);
  EXPECT_EQ(encode({{"<s", true}, {">", false}}), as_text);
  EXPECT_EQ(encode({{"<", false}, {"s>", true}}), as_text);
  EXPECT_EQ(encode({{"<", true}, {"", false}, {"s>", true}}), Ids{kBos});
  EXPECT_EQ(encode({{"<think>", false}}), Ids{kThink});
}

TEST(Tokenizer, SpanBordersDoNotChangeTheIds) {
  const Tokenizer tokenizer(sentence_piece());
  const std::string text = "ab ab<think>é ab🦙b";
  std::mt19937 random(3);
  for (int trial = 0; trial < 100; ++trial) {
    PromptText prompt;
    for (size_t done = 0; done < text.size(); done += prompt.back().text.size()) {
      const size_t size = random() % 4;
      prompt.push_back({text.substr(done, size), random() % 2 == 0});
    }
    ASSERT_EQ(tokenizer.encode(prompt), tokenizer.encode(text));
  }
}

TEST(Tokenizer, DecodesWhatItEncoded) {
  const Tokenizer tokenizer(sentence_piece());
  const Ids tokens = tokenizer.encode("ab 🦙\n");
  EXPECT_EQ(tokenizer.decode(tokens), " ab 🦙\n");
  EXPECT_EQ(tokenizer.decode(tokens, true), "<s> ab 🦙\n");
  EXPECT_EQ(tokenizer.decode(Ids{kFirstByte + 0xF0, kA, -1, 100'000}), "\uFFFDa");
  EXPECT_EQ(tokenizer.encode("a\xFF"), tokenizer.encode("a\uFFFD"));
}

TEST(Tokenizer, KnowsWhatEndsGeneration) {
  Metadata metadata = sentence_piece();
  EXPECT_EQ(Tokenizer(metadata).end_tokens(), (Ids{kEos, kEndOfTurn}));
  metadata.set(keys::kEndOfMessage, uint32_t{kB});
  metadata.set(keys::kAllEos, Ids{kEos, kA});
  EXPECT_EQ(Tokenizer(metadata).end_tokens(), (Ids{kEos, kEndOfTurn, kA, kB}));
  // Neither an ordinary "</s>", nor "<|end|>" beside "<|return|>".
  EXPECT_EQ(Tokenizer(byte_level("gpt-2")).end_tokens(), Ids{8});
}

TEST(Tokenizer, TakesAWholeWordOnlyWhereMergesAreIgnored) {
  EXPECT_EQ(Tokenizer(byte_level("gpt-2")).encode("ZZZ"), (Ids{1, 0}));
  EXPECT_EQ(Tokenizer(byte_level("llama-bpe")).encode("ZZZ"), Ids{5});
}

// Quadratic work on these would take hours.
TEST(Tokenizer, EncodesVeryLongInput) {
  const Tokenizer tokenizer(byte_level("llama-bpe"));
  EXPECT_EQ(tokenizer.encode(std::string(40'000, 'Z')), Ids(10'000, 2));
  EXPECT_EQ(tokenizer.encode(std::string(4'000'000, 'Z')), Ids(1'000'000, 2));
  EXPECT_EQ(tokenizer.encode(repeated("<|end|>", 300'000)), Ids(300'000, 7));
  EXPECT_EQ(Tokenizer(byte_level("qwen2")).encode(repeated("\u0301\u0316", 300'000) + " Z"), Ids{4});
  EXPECT_EQ(Tokenizer(sentence_piece()).encode(repeated("ab", 500'000)).size(), 500'001U);
}

TEST(PreTokenizer, EveryPatternSplitsLongRunsWithoutLoss) {
  std::string text;
  for (const char* run : {"Z", "z ", " ", "\n", " \t", "7", "!", "中", "\u0301", "aZ"}) {
    text += repeated(run, 30'000);
    text += "x.";
  }
  for (const tokenizer::PreTokenizerSpec& spec : tokenizer::pre_tokenizer_specs()) {
    std::string joined;
    tokenizer::PreTokenizer(spec.splits).split(text, [&](std::string_view word) { joined += word; });
    EXPECT_TRUE(joined == text) << spec.names[0];
  }
}

TEST(PreTokenizer, GroupsDigitsFromTheRight) {
  Texts words;
  tokenizer::PreTokenizer(tokenizer::pre_tokenizer_named("tekken-num3").splits)
      .split("1234567 ١٢٣٤", [&](std::string_view word) { words.emplace_back(word); });
  EXPECT_EQ(words, (Texts{"1", "234", "567", " ", "١", "٢٣٤"}));
}

TEST(Tokenizer, NamesWhatIsWrongWithAFile) {
  const auto expect_error = [](const std::string& message, std::string_view part) {
    EXPECT_NE(message.find(part), std::string::npos) << message;
  };
  expect_error(error_of(byte_level("gpt-2"), keys::kPre, std::string("newfangled")), "\"newfangled\"");
  expect_error(error_of(byte_level("gpt-2"), keys::kMerges, Texts{"Z Z", "ZZ"}), "merges: entry 1");
  expect_error(error_of(sentence_piece(), keys::kModel, std::string("t5")), "\"t5\"");
  expect_error(error_of(sentence_piece(), keys::kModel, std::string("gpt2")), "no tokenizer.ggml.merges");
  expect_error(error_of(sentence_piece(), keys::kTokens, Texts{}), "no vocabulary");
  expect_error(error_of(sentence_piece(), keys::kTokens, Texts{std::string(5000, 'a')}), "the limit is 4096");
  expect_error(error_of(sentence_piece(), keys::kTypes, Ids{1}), "token_type has 1 entries");
  expect_error(error_of(sentence_piece(), keys::kTypes, Ids(270, 9)), "unknown type 9");
  expect_error(error_of(sentence_piece(), keys::kScores, std::vector<float>(3)), "scores has 3 entries");
  expect_error(error_of(sentence_piece(), keys::kScores, std::vector<float>(270, NAN)), "NaN");
  expect_error(error_of(sentence_piece(), keys::kEos, uint32_t{270}), "eos_token_id names token 270");
}

}  // namespace
}  // namespace wayra
