#include <gtest/gtest.h>

#include <random>

#include "text/stop_matcher.h"
#include "text/utf8_stream.h"

namespace wayra {
namespace {

std::string random_text(std::mt19937& random, std::string_view alphabet, size_t most) {
  std::string text(random() % (most + 1), ' ');
  for (char& byte : text) byte = alphabet[random() % alphabet.size()];
  return text;
}

template <class Stream>
std::string push_in_random_pieces(Stream& stream, std::string_view text, std::mt19937& random) {
  std::string result;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, random() % 4);
    result += stream.push(piece);
    text.remove_prefix(piece.size());
  }
  result += stream.finish();
  return result;
}

TEST(Utf8Stream, HoldsACharacterUntilItIsWhole) {
  Utf8Stream stream;
  EXPECT_EQ(stream.push("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.push("\xA6"), "");
  EXPECT_EQ(stream.push("\x99!"), "🦙!");
  EXPECT_EQ(stream.finish(), "");
}

TEST(Utf8Stream, GoesOnAfterAnInvalidByte) {
  Utf8Stream stream;
  EXPECT_EQ(stream.push("\xFF"), "\uFFFD");
  EXPECT_EQ(stream.push("\xE2\x82"), "");
  EXPECT_EQ(stream.push("ok\xC3"), "\uFFFDok");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

// The expected texts are those of Python's bytes.decode(errors="replace").
TEST(Utf8Stream, ReplacesOverlongFormsSurrogatesAndWhatLiesPastUnicode) {
  EXPECT_EQ(to_valid_utf8("\xC0\xAF"), "\uFFFD\uFFFD");
  EXPECT_EQ(to_valid_utf8("\xE0\x80\xAF"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(to_valid_utf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(to_valid_utf8("\xF4\x90\x80\x80"), "\uFFFD\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(to_valid_utf8("\xF1\x80\x80\xE1\x80\xC2z"), "\uFFFD\uFFFD\uFFFDz");
  EXPECT_TRUE(is_valid_utf8("\xED\x9F\xBF\xF4\x8F\xBF\xBF\xE0\xA0\x80"));
}

TEST(Utf8Stream, GivesTheSameTextHoweverTheBytesAreCut) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::string bytes = random_text(random, "a\x80\x9F\xA0\xC3\xE0\xE2\xED\xF0\xFF", 12);
    Utf8Stream stream;
    const std::string streamed = push_in_random_pieces(stream, bytes, random);
    ASSERT_EQ(streamed, to_valid_utf8(bytes));
    ASSERT_TRUE(is_valid_utf8(streamed));
  }
}

TEST(StopMatcher, FindsAStopStringThatSpansTokens) {
  StopMatcher matcher({"\nUser:"});
  EXPECT_EQ(matcher.push("Hello\nUs"), "Hello");
  EXPECT_EQ(matcher.push("er: more"), "");
  EXPECT_EQ(matcher.matched(), "\nUser:");
  EXPECT_EQ(matcher.push("and more"), "");
  EXPECT_EQ(matcher.finish(), "");
}

TEST(StopMatcher, ReleasesAPrefixThatComesToNothing) {
  StopMatcher matcher({"STOP", ""});
  EXPECT_EQ(matcher.push("a ST"), "a ");
  EXPECT_EQ(matcher.push("AR STO"), "STAR ");
  EXPECT_EQ(matcher.finish(), "STO");
  EXPECT_FALSE(matcher.stopped());
}

TEST(StopMatcher, NeverReleasesPartOfACharacter) {
  StopMatcher matcher({"aé"});
  EXPECT_EQ(matcher.push("èa"), "è");
  EXPECT_EQ(matcher.push("è"), "aè");
}

std::string cut_by_plain_search(const std::string& text, const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    size_t longest = 0;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) longest = std::max(longest, stop.size());
    }
    if (longest > 0) return text.substr(0, end - longest);
  }
  return text;
}

TEST(StopMatcher, StreamedTextEqualsUnstreamed) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 3000; ++trial) {
    const std::vector<std::string> stops = {random_text(random, "ab", 7), random_text(random, "abc", 4)};
    const std::string text = random_text(random, "aabbc", 40);
    StopMatcher matcher(stops);
    ASSERT_EQ(push_in_random_pieces(matcher, text, random), cut_by_plain_search(text, stops));
  }
}

}  // namespace
}  // namespace wayra
