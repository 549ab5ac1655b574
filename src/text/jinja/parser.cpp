#include "text/jinja/parser.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/jinja/expression_parser.h"
#include "text/jinja/limits.h"

namespace wayra::jinja {
namespace {

using Type = Token::Type;

class Parser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Statements up to one of the tags in `ends`, whose name is then the next token; with no `ends`, all that are left.
  const Node* block(std::initializer_list<std::string_view> ends) {
    const DepthGuard guard(depth_, kMaxNesting);
    Node* node = make(Syntax::block);
    while (peek().type != Type::end) {
      const Token& token = next();
      if (token.type == Type::data) {
        node->children.push_back(make(Syntax::print, {make_literal(Text::literal(token.text))}));
      } else if (token.type == Type::print_begin) {
        node->children.push_back(make(Syntax::print, {values()}));
        expect(Type::print_end, "'}}'");
      } else if (std::ranges::any_of(ends, [&](std::string_view end) { return at(end); })) {
        return node;
      } else {
        node->children.push_back(statement());
        expect(Type::tag_end, "'%}'");
      }
    }
    if (ends.size() > 0) fail_expected(fmt::format("{} for the tag on line {}", *std::rbegin(ends), node->line));
    return node;
  }

 private:
  const Node* values() { return sequence(&Parser::expression); }

  // Ends the opening tag, then reads a block.
  const Node* body(std::initializer_list<std::string_view> ends) {
    accept(":");
    expect(Type::tag_end, "'%}'");
    return block(ends);
  }

  // A body whose output is a value. No `break` can leave it.
  const Node* enclosed_body(std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    const Node* node = body({end});
    in_loop_ = was_in_loop;
    next();
    return node;
  }

  const Node* statement() {
    if (accept("if")) return branch();
    if (accept("for")) return loop();
    if (accept("set")) return assignment();
    if (accept("macro")) return macro();
    if (accept("call")) return call_block();
    if (accept("with")) return with_block();
    if (accept("filter")) return make(Syntax::print, {captured(true, "endfilter")});
    // transformers marks the assistant's text with this, for training. It changes no output.
    if (accept("generation")) return make(Syntax::scope, {enclosed_body("endgeneration")});
    if (at("break") || at("continue")) {
      require(in_loop_, "{} is outside a loop", peek().text);
      return make(next().text == "break" ? Syntax::loop_break : Syntax::loop_continue);
    }
    if (peek().type != Type::name) fail_expected("the name of a tag");
    fail("the tag '{}' is unknown, or out of place", peek().text);
  }

  const Node* branch() {
    Node* node = make(Syntax::branch);
    do {
      node->children.push_back(sequence(&Parser::disjunction));
      node->children.push_back(body({"elif", "else", "endif"}));
    } while (accept("elif"));
    if (accept("else")) node->children.push_back(body({"endif"}));
    next();
    return node;
  }

  const Node* single_target() {
    const DepthGuard guard(depth_, kMaxNesting);
    if (accept("(")) {
      const Node* inner = target();
      expect(")");
      return inner;
    }
    const Node* variable = make(Syntax::variable, {}, expect(Type::name, "a name to assign to"));
    if (!accept(".")) return variable;
    Node* attribute = make(Syntax::attribute, {variable}, expect(Type::name, "a name after '.'"));
    attribute->value = Text::literal(attribute->name);
    return attribute;
  }

  const Node* target() {
    const Node* first = single_target();
    if (!at(",")) return first;
    Node* tuple = make(Syntax::tuple, {first});
    while (accept(",") && !at("in") && !at("=") && !at(")")) tuple->children.push_back(single_target());
    return tuple;
  }

  const Node* loop() {
    Node* node = make(Syntax::loop, {target()});
    expect("in");
    node->children.push_back(sequence(&Parser::disjunction));
    node->children.push_back(accept("if") ? expression() : nullptr);
    const bool was_in_loop = std::exchange(in_loop_, true);
    node->children.push_back(body({"else", "endfor"}));
    in_loop_ = was_in_loop;
    node->children.push_back(accept("else") ? make(Syntax::scope, {body({"endfor"})}) : nullptr);
    next();
    return node;
  }

  // The filters in the opening tag, applied to the body's output.
  const Node* captured(bool starts_with_filter, std::string_view end) {
    Node* capture = make(Syntax::capture);
    const Node* node = starts_with_filter ? filter(capture) : capture;
    while (accept("|")) node = filter(node);
    capture->children.push_back(enclosed_body(end));
    return node;
  }

  const Node* assignment() {
    Node* node = make(Syntax::assign, {target()});
    node->children.push_back(accept("=") ? values() : captured(false, "endset"));
    return node;
  }

  // A macro that still lacks its body.
  Node* signature(std::string_view name) {
    Node* node = make(Syntax::macro, {nullptr}, name);
    if (!accept("(")) return node;
    while (!accept(")")) {
      if (node->children.size() > 1) expect(",");
      const std::string& parameter = expect(Type::name, "the name of a parameter");
      node->children.push_back(make_keyword(parameter, accept("=") ? expression() : nullptr));
    }
    return node;
  }

  const Node* macro() {
    const std::string& name = expect(Type::name, "the name of a macro");
    if (!at("(")) fail_expected("'('");
    Node* definition = signature(name);
    definition->children[0] = enclosed_body("endmacro");
    return make(Syntax::assign, {make(Syntax::variable, {}, name), definition});
  }

  const Node* call_block() {
    Node* caller = signature("caller");
    const Node* written = expression();
    require(written->syntax == Syntax::call, "the call tag needs a call");
    Node* call = make(Syntax::call);
    call->children = written->children;
    call->children.push_back(make_keyword("caller", caller));
    caller->children[0] = enclosed_body("endcall");
    return make(Syntax::print, {call});
  }

  // All the values are computed before any is assigned.
  const Node* with_block() {
    Node* targets = make(Syntax::tuple);
    Node* assigned = make(Syntax::tuple);
    while (peek().type != Type::tag_end) {
      if (!targets->children.empty()) expect(",");
      targets->children.push_back(single_target());
      expect("=");
      assigned->children.push_back(expression());
    }
    const Node* inner = make(Syntax::block, {make(Syntax::assign, {targets, assigned}), body({"endwith"})});
    next();
    return make(Syntax::scope, {inner});
  }

  bool in_loop_ = false;
};

}  // namespace

std::shared_ptr<const Template> parse(std::string_view source) {
  require(source.size() <= kMaxSourceBytes, "source: {} bytes is over the limit of {}", source.size(), kMaxSourceBytes);
  auto parsed = std::make_shared<Template>();
  Parser parser(tokenize(source), *parsed);
  try {
    parsed->root = parser.block({});
  } catch (const Error& error) {
    fail("line {}: {}", parser.line(), error.what());
  }
  return parsed;
}

}  // namespace wayra::jinja
