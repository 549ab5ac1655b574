#include "text/grammar/grammar.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <future>
#include <random>

#include "base/error.h"
#include "grammar_helpers.h"
#include "text/grammar/character_set.h"
#include "text/tokenizer/unicode.h"

namespace wayra::testing {
namespace {

TokenId token_of(std::string_view text) { return small_tokenizer().encode(text, {.add_special = false}).at(0); }

std::string repeated(std::string_view text, size_t count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

std::string error_of(std::string_view gbnf, std::string_view text = "") {
  try {
    matches(gbnf, text);
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(Grammar, ReadsTheDialect) {
  const struct {
    const char *grammar, *good, *bad;
  } cases[] = {
      {R"(root ::= "a"{2} "b"{1,} "c" {0, 2} "d"?)", "aabbbcc", "aabccc"},
      {R"(root ::= [^a-c\]] [x-] . "\x41\u00e9\U0001F600\t\"")", "日-\nAé😀\t\"", "]-\nAé😀\t\""},
      {"\xEF\xBB\xBF# note\r\nroot ::=\r\n  a-1 |\r\n ( \"b\" # note\r\n \"c\" )\r\na-1 ::= \"a\" |\r\n\"\"", "bc",
       "b"},
      {R"~(root ::= "(" root ")" root | )~", "(()())()", "(()"},
      {R"(root ::= ("a"? "b"*)* "c")", "babbc", "ab"},
      {"root ::= a a \"x\"\na ::= b?\nb ::= \"y\"?", "yyx", "yyyx"},
      {"root ::= <think> !</think>* </think> .*", "<think>a<|im_start|></think>b", "<think></think></think>"},
      {"root ::= <[100,102-103]>+", "acd", "b"},
  };
  for (const auto& [grammar, good, bad] : cases) {
    EXPECT_TRUE(matches(grammar, good)) << grammar;
    EXPECT_FALSE(matches(grammar, bad)) << grammar;
  }
}

TEST(Grammar, NamesTheFault) {
  const std::pair<std::string, const char*> cases[] = {
      {"root ::= \"a\"\nb ::= (\"a\"", "line 2: expected ')'"},
      {"root ::= \"a", "not closed"},
      {"root = \"a\"", "expected '::='"},
      {"root ::= \"a\" ) ", "unexpected ')"},
      {R"(root ::= "\q")", "unknown escape"},
      {R"(root ::= "\ud800")", "surrogate"},
      {"root ::= [z-a]", "wrong order"},
      {"root ::= \"\xFF\"", "UTF-8"},
      {"a ::= \"a\"", "'root' is not defined"},
      {"root ::= b", "'b' is not defined"},
      {"root ::= a\na ::= \"x\"? b\nb ::= a{2} | c\nc ::= \"y\"", "can start with itself"},
      {"root ::= \"a\" root", "no text can match"},
      {"root ::= <none>", "not one token"},
      {"root ::= <[99999]>", "token id"},
      {"root ::= \"a\"{200001}", "limit of 200000"},
      {"root ::= " + repeated("\"a\"{0,200000}", 6), "limit of 2000000 steps"},
      {"root ::= " + repeated("(", 100'000), "limit of 128 levels"},
      {repeated("#", 5'000'000), "limit of 4194304 bytes"},
  };
  for (const auto& [grammar, message] : cases) {
    const std::string error = error_of(grammar);
    EXPECT_NE(error.find(message), std::string::npos) << error;
  }
}

TEST(Grammar, EndsOnlyWhenComplete) {
  GrammarMatcher matcher = matcher_of(R"(root ::= "ab" "c"?)");
  EXPECT_FALSE(matcher.accept(kEnd));
  EXPECT_FALSE(matcher.accept(token_of("true")));
  EXPECT_FALSE(matcher.accept(-1));
  EXPECT_FALSE(matcher.accept(1 << 20));
  EXPECT_TRUE(matcher.accept(token_of("ab")));
  EXPECT_TRUE(matcher.complete() && matcher.allows(kEnd) && !matcher.finished());
  EXPECT_TRUE(matcher.accept(token_of("c")));
  EXPECT_TRUE(matcher.finished());
  std::vector<uint32_t> padded(100, ~0U);
  matcher.fill_mask(padded);
  EXPECT_EQ(padded.back(), 0);
  EXPECT_EQ(allowed_tokens(matcher), small_tokenizer().end_tokens());
}

TEST(Grammar, AllowsAControlTokenOnlyWhereALiteralSpellsIt) {
  EXPECT_FALSE(matches("root ::= .*", "[ARGS]"));
  EXPECT_TRUE(matches(R"(root ::= "a[ARGS]b")", "a[ARGS]b"));
  EXPECT_FALSE(matches(R"(root ::= "[" "ARGS]")", "[ARGS]"));
}

TEST(Grammar, NeverLeadsIntoADeadEnd) {
  GrammarMatcher matcher = matcher_of("root ::= \"a\" endless | \"b\" [] | \"c\"\nendless ::= \"a\" endless");
  EXPECT_EQ(allowed_tokens(matcher), std::vector{token_of("c")});
}

TEST(Grammar, MasksAgreeWithSingleTokens) {
  std::mt19937 random(1);
  GrammarMatcher matcher = matcher_of(R"(root ::= ("\"" [^"]{0,3} "\"" | "ab" | "[ARGS]" | <think> !<[70-280]>)*)");
  for (int step = 0; step < 200; ++step) {
    std::vector<TokenId> allowed;
    for (TokenId token = 0; token < small_tokenizer().size(); ++token) {
      if (matcher.allows(token)) allowed.push_back(token);
    }
    ASSERT_EQ(allowed_tokens(matcher), allowed);
    ASSERT_TRUE(matcher.accept(allowed[random() % allowed.size()]));
  }
}

TEST(Grammar, SpellsRangesOfCharactersExactly) {
  std::mt19937 random(2);
  for (int round = 0; round < 300; ++round) {
    const auto pick = [&] { return static_cast<int32_t>(random() % (grammar::kLastCharacter >> random() % 16)); };
    const auto [low, high] = std::minmax({pick(), pick()});
    const std::string gbnf = fmt::format("root ::= [\\U{:08X}-\\U{:08X}] | \"no\"", low, high);
    for (const int32_t code : {low - 1, low, pick(), pick(), (low + high) / 2, high, high + 1}) {
      if (code < 0 || (code >= 0xD800 && code <= 0xDFFF)) continue;
      std::string text;
      tokenizer::append_character(text, code);
      EXPECT_EQ(matches(gbnf, text), low <= code && code <= high) << gbnf << ' ' << code;
    }
  }
}

TEST(Grammar, FollowsLongAndAmbiguousTexts) {
  EXPECT_TRUE(matches(R"(root ::= "a" root | "")", repeated("a", 100'000)));
  EXPECT_TRUE(matches(R"~(root ::= "(" root ")" | "")~", repeated("(", 20'000) + repeated(")", 20'000)));
  // A matcher that keeps each stack apart would need 2^200 of them.
  EXPECT_TRUE(matches(R"~(root ::= "(" root ")" | "(" root "]" | "")~", repeated("(", 200) + repeated(")]", 100)));
  // So many states pass the limit of memory, and are forgotten on the way.
  EXPECT_TRUE(matches("root ::= [^\"]{150000} \"!\"", repeated("q", 150'000) + "!"));
}

TEST(Grammar, RefusesWhatCostsTooMuch) {
  EXPECT_NE(error_of(R"(root ::= ("a"?){200000} "b")", repeated("a", 1000)).find("limit of cost"), std::string::npos);
}

TEST(Grammar, IsSharedBetweenThreads) {
  const auto work = [] {
    bool all_match = true;
    for (size_t i = 0; i < 100; ++i) {
      const std::string gbnf = fmt::format("root ::= \"a\"{{{}}}", i % 40);
      GrammarMatcher matcher = matcher_of(gbnf);
      all_match = all_match && !allowed_tokens(matcher).empty() && matches(gbnf, repeated("a", i % 40));
    }
    return all_match;
  };
  std::future<bool> other = std::async(std::launch::async, work);
  EXPECT_TRUE(work());
  EXPECT_TRUE(other.get());
}

}  // namespace
}  // namespace wayra::testing
