#include "text/reply/reply_grammar.h"

#include <algorithm>

#include "base/error.h"
#include "base/printable.h"
#include "text/grammar/gbnf_writer.h"
#include "text/grammar/json_schema.h"

namespace wayra::reply {
namespace {

using namespace grammar;

class ReplyWriter {
 public:
  ReplyWriter(const ReplySyntax& syntax, const ReplyOptions& options)
      : syntax_(syntax), format_(syntax.tools), options_(options), space_(writer_.space()) {}

  std::string write(const Json& tools) && {
    const bool must_call = options_.tool_choice == ToolChoice::required || !options_.function.empty();
    const std::string called = tools.empty() ? GbnfWriter::kNothing : calls(tools, must_call);
    std::string answer = called;
    if (!must_call) {
      answer = options_.schema != nullptr ? content(schema_rule(writer_, *options_.schema)) + " | " + called
                                          : text_or_calls(called);
    }
    return std::move(writer_).finish(reasoning() + " " + writer_.rule(answer));
  }

 private:
  bool is_harmony() const { return format_.style == CallStyle::harmony; }

  // Markers and rules, in a row that white space may break up.
  std::string spaced(std::initializer_list<std::string> parts) const {
    std::string text;
    for (const std::string& part : parts) {
      if (part != "\"\"") text += (text.empty() ? "" : " " + space_ + " ") + part;
    }
    return text;
  }

  std::string through(std::string_view marker) { return writer_.text_without(marker) + " " + gbnf_marker(marker); }

  std::string harmony_message(std::string_view channel) {
    return fmt::format(R"(("<|channel|>{}<|message|>" {} "<|start|>assistant")?)", channel, through(harmony::kEnd));
  }

  std::string reasoning() {
    if (is_harmony()) return harmony_message("analysis");
    const auto& [open, close] = syntax_.reasoning;
    if (open.empty()) return "";
    if (syntax_.thinking == Thinking::open) return through(close) + " " + space_;
    if (syntax_.thinking == Thinking::closed) return space_;
    return fmt::format("({} {} {})? {}", space_, gbnf_marker(open), through(close), space_);
  }

  std::string content(const std::string& text) const {
    return is_harmony() ? fmt::format(R"("<|channel|>final" {} {})", kHarmonyHeaderEnd, text) : text;
  }

  std::string text_or_calls(const std::string& called) {
    if (is_harmony()) return fmt::format("{} ({} | {})", harmony_message("commentary"), called, content(".*"));
    if (format_.is_whole_reply) return called + R"( | [^{< \t\r\n] .*)";
    return fmt::format("{} {}?", writer_.text_without(format_.call_open), called);
  }

  Notation notation() const {
    const ArgumentTags& tags = format_.tags;
    if (!format_.string_delimiter.empty()) return {Notation::Kind::bare_keys, format_.string_delimiter};
    if (tags.key_open.empty()) return {};
    const std::string gap = tags.values_have_own_lines ? R"( "\n" )" : R"( "\n"? )";
    return {.kind = Notation::Kind::tagged,
            .delimiter = tags.value_close,
            .before_key = gap + gbnf_marker(tags.key_open),
            .before_value = gbnf_marker(tags.key_close) + gap + gbnf_marker(tags.value_open),
            .after_value = (tags.values_have_own_lines ? gap : "") + gbnf_marker(tags.value_close)};
  }

  std::string arguments(const Json& tool, bool follows_schema) {
    try {
      if (follows_schema) return arguments_rule(writer_, parameters_of(tool), notation());
      if (any_arguments_.empty()) any_arguments_ = arguments_rule(writer_, Json::object(), notation());
      return any_arguments_;
    } catch (const Error& error) {
      fail("the parameters of the tool '{}': {}", printable(name_of(tool)), error.what());
    }
  }

  // One call, less its outer markers.
  std::string call(const Json& tool, bool follows_schema) {
    const std::string name = gbnf_literal(name_of(tool)), values = arguments(tool, follows_schema);
    const std::string id = "[a-zA-Z0-9]{9}";
    if (is_harmony()) {
      return fmt::format(
          R"((" to=functions." {0} "<|channel|>commentary" | "<|channel|>commentary to=functions." {0}) {1} {2})", name,
          kHarmonyHeaderEnd, values);
    }
    if (format_.style == CallStyle::object) {
      const std::string id_member =
          format_.has_short_ids ? " (" + spaced({R"(",")", R"("\"id\":")", R"("\"" )" + id + R"( "\"")"}) + ")?" : "";
      return spaced({R"("{")", R"("\"name\":")", R"("\"" )" + name + R"( "\",")",
                     gbnf_literal(fmt::format("\"{}\":", format_.arguments_key)), values + id_member, R"("}")"});
    }
    const std::string id_part =
        format_.id_open.empty() ? "" : fmt::format("({} {})?", gbnf_marker(format_.id_open), id);
    return spaced({fmt::format("{} {} {} {} {}", gbnf_marker(format_.name_open), name, id_part,
                               gbnf_marker(format_.name_close), values),
                   gbnf_marker(format_.tags.close)});
  }

  std::string calls(const Json& tools, bool must_call) {
    std::string choices = GbnfWriter::kNothing;
    for (const Json& tool : tools) {
      if (options_.function.empty() || options_.function == name_of(tool))
        choices += " | " + call(tool, must_call || is_strict(tool));
    }
    std::string one = writer_.rule(choices);
    const std::string open = gbnf_marker(format_.call_open);
    if (is_harmony()) return one;
    if (format_.is_whole_reply) return writer_.rule(open + "? " + one);
    const auto several = [&](const std::string& each, std::string_view separator) {
      const bool may_repeat = options_.parallel_calls && options_.function.empty();
      return may_repeat ? fmt::format("{0} ({1} {2} {0})*", each, gbnf_literal(separator), space_) : each;
    };
    if (format_.is_list) return writer_.rule(spaced({open, R"("[")", several(one, ","), R"("]")"}));
    return writer_.rule(several(writer_.rule(spaced({open, one, gbnf_marker(format_.call_close)})), ""));
  }

  static constexpr std::string_view kHarmonyHeaderEnd = R"(((" " | " "? "<|constrain|>") "json")? "<|message|>")";

  const ReplySyntax& syntax_;
  const ToolFormat& format_;
  const ReplyOptions& options_;
  GbnfWriter writer_;
  std::string space_, any_arguments_;
};

}  // namespace

std::string reply_grammar(const ReplySyntax& syntax, const Json& tools, const ReplyOptions& options) {
  const bool may_call_several = syntax.tools.style != CallStyle::harmony && !syntax.tools.is_whole_reply;
  const bool limits_calls = options.tool_choice == ToolChoice::required || !options.function.empty() ||
                            (may_call_several && !options.parallel_calls) || std::ranges::any_of(tools, is_strict);
  if (options.schema == nullptr && (tools.empty() || !limits_calls)) return "";
  return ReplyWriter(syntax, options).write(tools);
}

}  // namespace wayra::reply
