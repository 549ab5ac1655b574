// Runs grammars and the reply parser for the tests that judge them by outside oracles. Each line of stdin has a
// "grammar", a "schema" or a "template" with a chat request; "texts" to match and parse; and a number of "samples" to
// draw from the grammar at random. Each gets a line in answer.

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "../text/grammar_helpers.h"
#include "base/error.h"
#include "text/grammar/json_schema.h"
#include "text/reply/chat_protocol.h"

namespace {

using namespace wayra;
using namespace wayra::testing;
using Json = nlohmann::ordered_json;

ChatTurn prepare(const Json& request, Json& answer) {
  if (!request.contains("template")) {
    return {.grammar = request.contains("grammar") ? request["grammar"].get<std::string>()
                                                   : json_schema_to_gbnf(request.at("schema"))};
  }
  const auto given = [&](const char* key) { return request.contains(key) ? &request[key] : nullptr; };
  const ChatProtocol protocol(request["template"].get<std::string>(), "<s>", "</s>");
  const ReplyOptions options{
      .tool_choice = request.value("required", false) ? ToolChoice::required : ToolChoice::automatic,
      .function = request.value("function", ""),
      .parallel_calls = request.value("parallel", true),
      .schema = given("schema")};
  ChatTurn turn =
      protocol.prepare(request.at("messages"), {.tools = given("tools"), .variables = given("variables")}, options);
  std::string prompt;
  for (const TextSpan& span : turn.prompt) prompt += span.text;
  answer = {{"format", protocol.tool_format()}, {"prompt", prompt}};
  return turn;
}

Json parse(const ChatTurn& turn, const std::string& text) {
  const std::vector<ReplyDelta> deltas = parse_in_pieces(ReplyParser(turn.syntax), text, text.size());
  for (const size_t size : {1, 2, 7}) {
    require(parse_in_pieces(ReplyParser(turn.syntax), text, size) == deltas, "pieces of {} change {}", size, text);
  }
  Json parsed = {{"text", text}, {"reasoning", ""}, {"content", ""}, {"calls", Json::array()}};
  for (const auto& [kind, more] : deltas) {
    using Kind = ReplyDelta::Kind;
    if (kind == Kind::call) {
      parsed["calls"].push_back(Json::array({more, ""}));
      continue;
    }
    Json& field =
        kind == Kind::arguments ? parsed["calls"].back()[1] : parsed[kind == Kind::content ? "content" : "reasoning"];
    field.get_ref<std::string&>() += more;
  }
  return parsed;
}

// The longer tokens, which end strings and blocks, are favoured.
std::string sample(const ChatTurn& turn, std::mt19937& random) {
  const Tokenizer& tokenizer = small_tokenizer();
  const ReplyParser parser(turn.syntax);
  GrammarMatcher matcher = matcher_of(turn.grammar);
  std::string text;
  while (!matcher.complete() || random() % 3 != 0) {
    std::vector<TokenId> tokens = allowed_tokens(matcher);
    require(!tokens.empty(), "no token is allowed after {}", text);
    if (tokens.back() >= kFirstPiece && random() % 3 == 0)
      std::erase_if(tokens, [](TokenId id) { return id < kFirstPiece; });
    const TokenId token = tokens[random() % tokens.size()];
    require(matcher.accept(token), "the mask allows token {}, which is then refused", token);
    if (tokenizer.ends_generation(token)) break;
    if (!tokenizer.is_control(token) || parser.reads_control(tokenizer.bytes(token))) text += tokenizer.bytes(token);
  }
  return text;
}

Json answer_to(const Json& request) try {
  Json answer = Json::object();
  const ChatTurn turn = prepare(request, answer);
  if (!turn.grammar.empty()) matcher_of(turn.grammar);
  for (const std::string text : request.value("texts", Json::array())) {
    answer["texts"].push_back(parse(turn, text));
    answer["texts"].back()["matches"] = turn.grammar.empty() || matches(turn.grammar, text);
  }
  std::mt19937 random(1);
  for (int i = 0; i < request.value("samples", 0); ++i) answer["samples"].push_back(parse(turn, sample(turn, random)));
  return answer;
} catch (const Error& error) {
  return {{"error", error.what()}};
}

}  // namespace

int main() try {
  for (std::string line; std::getline(std::cin, line);) std::cout << answer_to(Json::parse(line)).dump() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
