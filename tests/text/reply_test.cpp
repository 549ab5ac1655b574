#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "grammar_helpers.h"
#include "sample_templates.h"
#include "text/reply/chat_protocol.h"

namespace wayra::testing {
namespace {

using Json = nlohmann::ordered_json;

ChatTurn prepare(std::string_view format, const ReplyOptions& options = {}, const std::string& prompt_end = "",
                 const Json& messages = Json::parse(kSampleMessages)) {
  const Json tools = Json::parse(kSampleTools);
  const ChatProtocol protocol(sample_template(format) + prompt_end, "<s>", "</s>");
  EXPECT_EQ(protocol.tool_format(), format);
  return protocol.prepare(messages, {.tools = &tools}, options);
}

std::string prompt_of(const ChatTurn& turn) {
  std::string text;
  for (const TextSpan& span : turn.prompt) text += span.text;
  return text;
}

// Such as "R«reasoning»T«text»C«f»A«{}»", whatever the size of the pieces.
std::string parse(const ChatTurn& turn, std::string_view text) {
  const std::vector<ReplyDelta> whole = parse_in_pieces(ReplyParser(turn.syntax), text, text.size());
  for (const size_t size : {1, 3, 10}) EXPECT_EQ(parse_in_pieces(ReplyParser(turn.syntax), text, size), whole) << text;
  std::string shown;
  for (const auto& [kind, more] : whole) shown += fmt::format("{}«{}»", "RTCA"[static_cast<int>(kind)], more);
  return shown;
}

struct Case {
  std::string_view format, text, parsed;
};

constexpr Case kWellFormed[] = {
    {"qwen-xml",
     "<think>\nhm\n</think>\n\n<tool_call>\n<function=f>\n<parameter=s>\n12\n\n</parameter>\n<parameter=n>\n12\n"
     "</parameter>\n</function>\n</tool_call>",
     R"(R«hm»C«f»A«{"s":"12\n","n":12}»)"},
    {"hermes",
     R"(<tool_call>{"name": "f", "arguments": {"s": "}é"}}</tool_call> <tool_call>{"name":"g","arguments":{}}</tool_call>)",
     R"(C«f»A«{"s": "}é"}»C«g»A«{}»)"},
    {"generic", R"(<tool_call>{"name": "g", "arguments": {}}</tool_call>)", "C«g»A«{}»"},
    {"gemma", R"(<|tool_call>call:f{n:1,s:<|"|>a"{<|"|>}<tool_call|>)", R"(C«f»A«{"n":1,"s":"a\"{"}»)"},
    {"harmony",
     "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json"
     R"(<|message|>{"s":""})",
     R"(R«hm»C«f»A«{"s":""}»)"},
    {"llama3", R"(<|python_tag|>{"name": "f", "parameters": {"s": ""}})", R"(C«f»A«{"s": ""}»)"},
    {"mistral", R"([TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{"s":""}[TOOL_CALLS]g[ARGS]{})", R"(C«f»A«{"s":""}»C«g»A«{}»)"},
    {"mistral-list", R"([TOOL_CALLS][{"name":"g","arguments":{},"id":"abcdefghi"}, {"name":"g","arguments":{}}])",
     "C«g»A«{}»C«g»A«{}»"},
    {"glm", "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value> true</arg_value>\n</tool_call>",
     R"(C«f»A«{"s":" true"}»)"},
};

TEST(Reply, ParsesAndEnforcesEachFormat) {
  for (const auto& [format, text, parsed] : kWellFormed) {
    const ChatTurn turn = prepare(format, {.tool_choice = ToolChoice::required});
    EXPECT_EQ(parse(turn, text), parsed);
    EXPECT_TRUE(matches(turn.grammar, text)) << text;
    EXPECT_FALSE(matches(turn.grammar, "Hello")) << format;
    EXPECT_EQ(prepare(format).grammar, "");

    const ReplyParser parser(turn.syntax);
    EXPECT_FALSE(parser.reads_control("<|im_start|>"));
    for (const TokenId token : small_tokenizer().encode(text, {.add_special = false})) {
      EXPECT_TRUE(!small_tokenizer().is_control(token) || parser.reads_control(small_tokenizer().bytes(token)))
          << token;
    }
  }
}

TEST(Reply, ACutDoesNotDependOnThePiecesOrPassForAWholeCall) {
  for (const auto& [format, text, parsed] : kWellFormed) {
    const ChatTurn turn = prepare(format);
    for (size_t size = 1; size < text.size(); ++size) {
      const std::string cut = parse(turn, text.substr(0, size));
      const size_t start = cut.find("A«");
      if (start == std::string::npos) continue;
      const std::string arguments = cut.substr(start + 3, cut.find("»", start) - start - 3);
      EXPECT_TRUE(!Json::accept(arguments) || parsed.find(fmt::format("A«{}»", arguments)) != std::string::npos) << cut;
    }
  }
}

TEST(Reply, LosesNoTextOfWhatIsMalformed) {
  constexpr Case kCases[] = {
      {"hermes", " Use <tool_call> tags.\n", "T« Use <tool_call> tags.\n»"},
      {"hermes", "a <tool_c", "T«a <tool_c»"},
      {"hermes", R"(<tool_call>{"name": "f)", R"(T«<tool_call>{"name": "f»)"},
      {"hermes", R"(<tool_call>{"name": "f", "arguments": {"s": "a)", R"(C«f»A«{"s": "a»)"},
      {"hermes", R"(<tool_call>{"name": "f", "s": 1})", R"(C«f»A«{}»T«, "s": 1}»)"},
      {"hermes", R"(<tool_call>{"name": "f", "arguments": {"s": 1</tool_call>a)", R"(C«f»A«{"s": 1»T«a»)"},
      {"hermes", "a\n<tool_call>{\"arguments\": \"{\\\"n\\\":1}\", \"name\": \"h\"}</tool_call>\nb\n",
       "T«a»C«h»A«{\"n\":1}»T«\nb»"},
      {"hermes", R"(<think><tool_call>{"name": "g"})", R"(R«<tool_call>{"name": "g"}»)"},
      {"hermes", "a<think>b</think>", "T«a<think>b</think>»"},
      {"qwen-xml", "<function=f>\n<parameter=n>\nmany\n</parameter><parameter=o>None</parameter></function>",
       R"(C«f»A«{"n":"many","o":null}»)"},
      {"qwen-xml", "<tool_call><function=f><parameter=n>\n[1, \"a", R"(C«f»A«{"n":"[1, \"a»)"},
      {"qwen-xml", "<tool_call><function=f>text</function>", "C«f»A«{}»T«text</function>»"},
      {"glm", "<tool_call>f<arg_key>s</arg_key>oops", "C«f»A«{}»T«<arg_key>s</arg_key>oops»"},
      {"gemma", "<|tool_call>call:f{a b:[x,None],c:{}<tool_call|>", R"(C«f»A«{"a b":["x",null],"c":{}»)"},
      {"llama3", R"({"name": "Ann", "age": 3})", R"(T«{"name": "Ann", "age": 3}»)"},
      {"llama3", R"(See {"name": "g"})", R"(T«See {"name": "g"}»)"},
      {"mistral", "[TOOL_CALLS]no call", "T«[TOOL_CALLS]no call»"},
      {"harmony", "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b", "R«a»T«b»"},
      {"harmony", "no header", "T«no header»"},
  };
  for (const auto& [format, text, parsed] : kCases) EXPECT_EQ(parse(prepare(format), text), parsed);
}

TEST(Reply, StreamsTheNameAndThenTheArguments) {
  using Kind = ReplyDelta::Kind;
  ReplyParser parser(prepare("qwen-xml").syntax);
  EXPECT_EQ(parser.push("<tool_call>\n<function=f>"), (std::vector<ReplyDelta>{{Kind::call, "f"}}));
  EXPECT_EQ(parser.push("\n<parameter=s>\na\"b\n"), (std::vector<ReplyDelta>{{Kind::arguments, R"({"s":"a\"b)"}}));
}

TEST(Reply, KnowsWhereThePromptLeftTheReasoning) {
  const Json schema = {{"type", "integer"}};
  const ChatTurn open = prepare("hermes", {.schema = &schema}, "<think>\n\n");
  EXPECT_EQ(parse(open, "a\n</think>\n\n1"), "R«a»T«1»");
  EXPECT_TRUE(matches(open.grammar, "a</think>\n\n1"));
  EXPECT_FALSE(matches(open.grammar, "1"));
  const ChatTurn closed = prepare("hermes", {.schema = &schema}, "<think></think>");
  EXPECT_TRUE(matches(closed.grammar, "1"));
  EXPECT_FALSE(matches(closed.grammar, "<think>a</think>1"));
  EXPECT_EQ(parse(prepare("hermes", {}, "", Json::parse(R"([{"role": "user", "content": "<think>"}])")), "a"), "T«a»");
  EXPECT_EQ(parse(prepare("hermes", {.split_reasoning = false}), "<think> a </think> b"), "T«<think> a </think> b»");
}

TEST(Reply, WithToolChoiceNoneACallIsText) {
  const ChatTurn turn = prepare("mistral", {.tool_choice = ToolChoice::none});
  EXPECT_EQ(parse(turn, "[TOOL_CALLS]g[ARGS]{} "), "T«[TOOL_CALLS]g[ARGS]{} »");
  EXPECT_EQ(prompt_of(turn).find("parameters"), std::string::npos);
}

TEST(Reply, WritesToolsIntoTheMessagesOfATemplateThatHasNone) {
  const std::string prompt = prompt_of(prepare("generic", {}, "", Json::parse(R"([{"role": "user", "content": "Go."},
      {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"s\": \"x\"}"}}]},
      {"role": "tool", "content": "Done."}])")));
  for (const char* part : {R"({"name":"g")", R"({"name":"f","arguments":{"s":"x"}})", "<tool_response>\nDone."}) {
    EXPECT_NE(prompt.find(part), std::string::npos) << prompt;
  }
}

TEST(Reply, AFreeReplyNeedsNoSchemaThatCanBeEnforced) {
  const Json tools = Json::parse(R"([{"function": {"name": "f", "parameters": {"type": "dict", "properties": {
      "x": {"type": "float"}, "s": {"anyOf": [{"type": "string", "format": "path"}, {"type": "null"}]}}}}}])");
  const ChatProtocol protocol(sample_template("qwen-xml"), "", "");
  const Json messages = Json::parse(kSampleMessages);
  EXPECT_EQ(parse(protocol.prepare(messages, {.tools = &tools}),
                  "<function=f><parameter=x>1.5</parameter><parameter=s>2</parameter></function>"),
            R"(C«f»A«{"x":1.5,"s":"2"}»)");
  EXPECT_THROW(protocol.prepare(messages, {.tools = &tools}, {.function = "f"}), Error);
}

TEST(Reply, RefusesMalformedRequests) {
  EXPECT_THROW(prepare("hermes", {.function = "h"}), Error);
  const ChatProtocol protocol(sample_template("hermes"), "", "");
  const Json messages = Json::parse(kSampleMessages);
  EXPECT_THROW(protocol.prepare(messages, {}, {.tool_choice = ToolChoice::required}), Error);
  for (const char* text :
       {"1", "[1]", R"([{"function": {"name": "a b"}}])", R"([{"function": {"name": "a", "parameters": 1}}])",
        R"([{"function": {"name": "a"}}, {"function": {"name": "a"}}])"}) {
    const Json tools = Json::parse(text);
    EXPECT_THROW(protocol.prepare(messages, {.tools = &tools}), Error) << text;
  }
  for (const char* text :
       {"{}", "[1]", R"([{"role": "user", "content": 1}])", R"([{"role": "assistant", "tool_calls": [1]}])"}) {
    EXPECT_THROW(protocol.prepare(Json::parse(text)), Error) << text;
  }
}

}  // namespace
}  // namespace wayra::testing
