#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace wayra::jinja {

// The token cursor and the grammar of expressions, on which the grammar of statements is built.
class ExpressionParser {
 public:
  ExpressionParser(std::vector<Token> tokens, Template& output) : tokens_(std::move(tokens)), output_(output) {}

  int line() const { return peek().line; }

 protected:
  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  // Whether the name or symbol `text` comes next.
  bool at(std::string_view text, size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  const std::string& expect(Token::Type type, std::string_view description);
  [[noreturn]] void fail_expected(std::string_view description) const;

  Node* make(Syntax syntax, std::initializer_list<const Node*> children = {}, std::string_view name = "");
  Node* make_literal(Value value);
  Node* make_keyword(std::string_view name, const Node* value);

  const Node* expression();
  // With no `a if b else c`, for tags that have an `if` of their own.
  const Node* disjunction();
  // One `element`, or a tuple if there is a comma.
  const Node* sequence(const Node* (ExpressionParser::*element)());
  // One filter, after its `|`.
  const Node* filter(const Node* subject);

  int depth_ = 0;

 private:
  const Node* conjunction();
  const Node* negation();
  const Node* comparison();
  std::optional<Operator> accept_operator(int precedence);
  const Node* arithmetic(int precedence);
  const Node* signed_operand();
  const Node* filtered(const Node* node);
  const Node* test(const Node* subject);
  const Node* postfix(const Node* node);
  const Node* subscript(const Node* object);
  const Node* primary();
  const Node* collection(Syntax syntax, std::string_view closing);
  // Whether another item follows the `count` so far; consumes the comma or the closing bracket.
  bool more_items(size_t count, std::string_view closing);
  const Node* with_arguments(Node* node);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  Template& output_;
};

}  // namespace wayra::jinja
