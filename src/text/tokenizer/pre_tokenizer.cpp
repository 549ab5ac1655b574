#include "text/tokenizer/pre_tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <new>
#include <string>

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace wayra::tokenizer {
namespace {

struct Release {
  void operator()(pcre2_code* code) const { pcre2_code_free(code); }
  void operator()(pcre2_match_data* data) const { pcre2_match_data_free(data); }
  void operator()(pcre2_match_context* context) const { pcre2_match_context_free(context); }
};

template <class Object>
using Owned = std::unique_ptr<Object, Release>;

std::string describe(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

// The patterns are written for Oniguruma.
std::string in_pcre2_dialect(std::string_view pattern) {
  // Trying every start in a run of whitespace would be quadratic.
  std::string result = replace_all(pattern, R"(\s+$)", R"((?<!\s)\s+$)");
  // PCRE2's \s also takes U+180E, which is part of Mongolian words.
  result = replace_all(result, R"(\s)", R"(\p{White_Space})");
  return replace_all(result, R"(\S)", R"(\P{White_Space})");
}

Owned<pcre2_code> compile(std::string_view pattern) {
  const std::string source = in_pcre2_dialect(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  Owned<pcre2_code> code(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                       PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr));
  if (!code) fail("PCRE2 cannot compile the pre-tokenizer pattern {}: {}", pattern, describe(error));
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);  // where this is refused, matching interprets
  return code;
}

}  // namespace

struct PreTokenizer::Stage {
  Owned<pcre2_code> code;
  bool in_thousands;
};

// The state of one call of `split`.
class PreTokenizer::Run {
 public:
  Run(std::span<const Stage> stages, const std::function<void(std::string_view)>& take_word)
      : stages_(stages), take_word_(take_word) {
    if (!match_ || !context_) throw std::bad_alloc();
    // The patterns are ours and take linear time, but one long word can pass the default limit.
    pcre2_set_match_limit(context_.get(), std::numeric_limits<uint32_t>::max());
  }

  void split(std::string_view text, size_t stage) {
    if (text.empty()) return;
    if (stage == stages_.size()) {
      take_word_(text);
      return;
    }
    size_t done = 0;
    while (done < text.size() && search(*stages_[stage].code, text, done)) {
      const size_t begin = bounds_[0];
      const size_t end = bounds_[1];
      split(text.substr(done, begin - done), stage + 1);
      if (stages_[stage].in_thousands) {
        split_in_thousands(text.substr(begin, end - begin), stage + 1);
      } else {
        split(text.substr(begin, end - begin), stage + 1);
      }
      done = end;
    }
    split(text.substr(done), stage + 1);
  }

 private:
  bool search(const pcre2_code& code, std::string_view text, size_t from) {
    const int status = pcre2_match(&code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match_.get(), context_.get());
    if (status < PCRE2_ERROR_NOMATCH) fail("cannot split the text into words: {}", describe(status));
    return status >= 0;
  }

  void split_in_thousands(std::string_view digits, size_t stage) {
    auto left = std::ranges::count_if(digits, [](char byte) { return !continues_character(byte); });
    for (std::string_view rest = digits; !rest.empty();) {
      take_character(rest);
      if (--left % 3 != 0) continue;
      split(digits.substr(0, digits.size() - rest.size()), stage);
      digits = rest;
    }
  }

  std::span<const Stage> stages_;
  const std::function<void(std::string_view)>& take_word_;
  Owned<pcre2_match_data> match_{pcre2_match_data_create(1, nullptr)};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr)};
  const PCRE2_SIZE* bounds_ = match_ ? pcre2_get_ovector_pointer(match_.get()) : nullptr;
};

PreTokenizer::PreTokenizer(std::span<const Split> splits) {
  stages_.reserve(splits.size());
  for (const Split& split : splits) stages_.push_back({compile(split.pattern), split.in_thousands});
}

PreTokenizer::~PreTokenizer() = default;

void PreTokenizer::split(std::string_view text, const std::function<void(std::string_view)>& take_word) const {
  Run(stages_, take_word).split(text, 0);
}

}  // namespace wayra::tokenizer
