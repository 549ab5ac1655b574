#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "text/jinja/limits.h"

namespace wayra::jinja {
namespace {

using Type = Token::Type;

struct Spelling {
  std::string_view text;
  Operator op;
  int precedence;
};

constexpr int kComparison = 0;
constexpr int kHighestPrecedence = 4;

// All associate to the left, even ** (unlike Python's).
constexpr Spelling kOperators[] = {
    {"==", Operator::equal, kComparison},
    {"!=", Operator::not_equal, kComparison},
    {"<", Operator::less, kComparison},
    {"<=", Operator::less_equal, kComparison},
    {">", Operator::greater, kComparison},
    {">=", Operator::greater_equal, kComparison},
    {"in", Operator::in, kComparison},
    {"+", Operator::add, 1},
    {"-", Operator::subtract, 1},
    {"~", Operator::concatenate, 2},
    {"*", Operator::multiply, 3},
    {"/", Operator::divide, 3},
    {"//", Operator::floor_divide, 3},
    {"%", Operator::modulo, 3},
    {"**", Operator::power, 4},
};

template <class Number, class... Base>
Number to_number(std::string_view digits, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  require(error == std::errc() && end == digits.data() + digits.size(), "a number is malformed or too large");
  return number;
}

Value number_value(const Token& token) {
  const std::string_view text = token.text;
  if (token.type == Type::real) return to_number<double>(text);
  const int prefix = text.size() > 1 ? std::tolower(static_cast<unsigned char>(text[1])) : 0;
  if (prefix == 'x') return to_number<size_t>(text.substr(2), 16);
  if (prefix == 'o' || prefix == 'b') return to_number<size_t>(text.substr(2), prefix == 'o' ? 8 : 2);
  return to_number<size_t>(text, 10);
}

}  // namespace

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool ExpressionParser::at(std::string_view text, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.type == Type::name || token.type == Type::symbol) && token.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  const bool found = at(text);
  if (found) next();
  return found;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) fail_expected(fmt::format("'{}'", text));
}

const std::string& ExpressionParser::expect(Type type, std::string_view description) {
  if (peek().type != type) fail_expected(description);
  return next().text;
}

void ExpressionParser::fail_expected(std::string_view description) const {
  require(peek().type != Type::end, "expected {}, but the template ends", description);
  fail("expected {}, not '{:.40}'", description, peek().text);
}

Node* ExpressionParser::make(Syntax syntax, std::initializer_list<const Node*> children, std::string_view name) {
  const int line = tokens_[std::clamp<size_t>(position_, 1, tokens_.size()) - 1].line;
  return &output_.nodes.emplace_back(
      Node{.syntax = syntax, .line = line, .name = std::string(name), .children = children});
}

Node* ExpressionParser::make_literal(Value value) {
  Node* node = make(Syntax::literal);
  node->value = std::move(value);
  return node;
}

Node* ExpressionParser::make_keyword(std::string_view name, const Node* value) {
  Node* node = make(Syntax::keyword, {value}, name);
  node->value = Text::literal(name);
  return node;
}

const Node* ExpressionParser::sequence(const Node* (ExpressionParser::*element)()) {
  const Node* first = (this->*element)();
  if (!at(",")) return first;
  Node* tuple = make(Syntax::tuple, {first});
  while (accept(",") && !at(")") && peek().type != Type::print_end && peek().type != Type::tag_end) {
    tuple->children.push_back((this->*element)());
  }
  return tuple;
}

const Node* ExpressionParser::expression() {
  const DepthGuard guard(depth_, kMaxNesting);
  const Node* node = disjunction();
  while (accept("if")) {
    const Node* condition = disjunction();
    node = make(Syntax::conditional, {condition, node, accept("else") ? expression() : nullptr});
  }
  return node;
}

const Node* ExpressionParser::disjunction() {
  const Node* node = conjunction();
  while (accept("or")) node = make(Syntax::logical_or, {node, conjunction()});
  return node;
}

const Node* ExpressionParser::conjunction() {
  const Node* node = negation();
  while (accept("and")) node = make(Syntax::logical_and, {node, negation()});
  return node;
}

const Node* ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const DepthGuard guard(depth_, kMaxNesting);
  return make(Syntax::logical_not, {negation()});
}

std::optional<Operator> ExpressionParser::accept_operator(int precedence) {
  if (precedence == kComparison && at("not") && at("in", 1)) {
    position_ += 2;
    return Operator::not_in;
  }
  for (const Spelling& spelling : kOperators) {
    if (spelling.precedence == precedence && accept(spelling.text)) return spelling.op;
  }
  return std::nullopt;
}

// a < b < c is a < b and b < c.
const Node* ExpressionParser::comparison() {
  const Node* left = arithmetic(kComparison + 1);
  const Node* chain = nullptr;
  while (const std::optional<Operator> op = accept_operator(kComparison)) {
    Node* link = make(Syntax::binary, {left, arithmetic(kComparison + 1)});
    link->op = *op;
    left = link->children[1];
    chain = chain != nullptr ? make(Syntax::logical_and, {chain, link}) : link;
  }
  return chain != nullptr ? chain : left;
}

const Node* ExpressionParser::arithmetic(int precedence) {
  if (precedence > kHighestPrecedence) return filtered(signed_operand());
  const Node* node = arithmetic(precedence + 1);
  while (const std::optional<Operator> op = accept_operator(precedence)) {
    Node* binary = make(Syntax::binary, {node});
    binary->op = *op;
    binary->children.push_back(arithmetic(precedence + 1));
    node = binary;
  }
  return node;
}

const Node* ExpressionParser::signed_operand() {
  if (!at("-") && !at("+")) return postfix(primary());
  const DepthGuard guard(depth_, kMaxNesting);
  const int64_t sign = next().text == "-" ? -1 : 1;
  Node* node = make(Syntax::sign, {signed_operand()});
  node->value = sign;
  return node;
}

const Node* ExpressionParser::filtered(const Node* node) {
  while (true) {
    if (accept("|")) {
      node = filter(node);
    } else if (accept("is")) {
      node = accept("not") ? make(Syntax::logical_not, {test(node)}) : test(node);
    } else {
      return node;
    }
  }
}

const Node* ExpressionParser::filter(const Node* subject) {
  Node* node = make(Syntax::filter, {subject}, expect(Type::name, "the name of a filter"));
  return accept("(") ? with_arguments(node) : node;
}

const Node* ExpressionParser::test(const Node* subject) {
  Node* node = make(Syntax::test, {subject}, expect(Type::name, "the name of a test"));
  if (accept("(")) return with_arguments(node);
  const Type type = peek().type;
  const bool literal = type == Type::string || type == Type::integer || type == Type::real || at("[") || at("{");
  if (literal || (type == Type::name && !at("else") && !at("or") && !at("and"))) {
    node->children.push_back(postfix(primary()));  // one argument needs no parentheses
  }
  return node;
}

const Node* ExpressionParser::postfix(const Node* node) {
  while (true) {
    if (accept(".")) {
      node = peek().type == Type::integer ? make(Syntax::item, {node, primary()})
                                          : make(Syntax::attribute, {node}, expect(Type::name, "a name after '.'"));
    } else if (accept("[")) {
      node = subscript(node);
      expect("]");
    } else if (accept("(")) {
      node = with_arguments(make(Syntax::call, {node}));
    } else {
      return node;
    }
  }
}

const Node* ExpressionParser::subscript(const Node* object) {
  const Node* start = at(":") ? nullptr : expression();
  if (!accept(":")) return make(Syntax::item, {object, start});
  const Node* stop = at(":") || at("]") ? nullptr : expression();
  const Node* step = accept(":") && !at("]") ? expression() : nullptr;
  return make(Syntax::slice, {object, start, stop, step});
}

const Node* ExpressionParser::primary() {
  if (accept("true") || accept("True")) return make_literal(true);
  if (accept("false") || accept("False")) return make_literal(false);
  if (accept("none") || accept("None")) return make_literal(None{});
  if (peek().type == Type::name) return make(Syntax::variable, {}, next().text);
  if (peek().type == Type::integer || peek().type == Type::real) return make_literal(number_value(next()));
  if (peek().type == Type::string) {
    std::string text;
    while (peek().type == Type::string) text += next().text;
    return make_literal(Text::literal(text));
  }
  if (accept("[")) return collection(Syntax::list, "]");
  if (accept("{")) return collection(Syntax::dict, "}");
  if (!accept("(")) fail_expected("an expression");
  const Node* inner = at(")") ? make(Syntax::tuple) : sequence(&ExpressionParser::expression);
  expect(")");
  return inner;
}

bool ExpressionParser::more_items(size_t count, std::string_view closing) {
  if (count > 0 && !accept(",") && !at(closing)) fail_expected(fmt::format("',' or '{}'", closing));
  return !accept(closing);
}

const Node* ExpressionParser::collection(Syntax syntax, std::string_view closing) {
  Node* node = make(syntax);
  while (more_items(node->children.size(), closing)) {
    node->children.push_back(expression());
    if (syntax != Syntax::dict) continue;
    expect(":");
    node->children.push_back(expression());
  }
  return node;
}

const Node* ExpressionParser::with_arguments(Node* node) {
  while (more_items(node->children.size() - 1, ")")) {
    if (at("*") || at("**")) {
      const Syntax syntax = next().text == "*" ? Syntax::spread : Syntax::spread_by_name;
      node->children.push_back(make(syntax, {expression()}));
    } else if (peek().type == Type::name && at("=", 1)) {
      const std::string& name = next().text;
      next();
      node->children.push_back(make_keyword(name, expression()));
    } else {
      node->children.push_back(expression());
    }
  }
  return node;
}

}  // namespace wayra::jinja
