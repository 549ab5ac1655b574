#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace wayra::jinja {

// Each with its children. Those marked ? may be null.
enum class Syntax : uint8_t {
  // Expressions
  literal,      // `value`
  variable,     // `name`
  list,         // items
  tuple,        // items
  dict,         // key, value, key, value ...
  attribute,    // object; `name`
  item,         // object, key
  slice,        // object, start?, stop?, step?
  call,         // function, arguments
  filter,       // subject, arguments; `name`
  test,         // subject, arguments; `name`
  binary,       // left, right; `op`
  sign,         // operand; `value` is 1 or -1
  logical_not,  // operand
  logical_and,  // left, right
  logical_or,   // left, right
  conditional,  // condition, then, else?
  capture,      // a block, whose output is the value
  macro,        // a block, then a keyword for each parameter; `name`

  // Arguments other than plain expressions
  keyword,         // value?; `name`, which is `value` too
  spread,          // *items
  spread_by_name,  // **dict

  // Statements
  block,   // statements
  scope,   // a block with variables of its own
  print,   // expression
  branch,  // condition, block, condition, block ..., and a block for `else` if the count is odd
  loop,    // target, items, condition?, block, the block for `else`?
  assign,  // target, value. A target is a variable, a tuple of targets, or an attribute of a namespace
  loop_break,
  loop_continue,
};

struct Node {
  Syntax syntax;
  Operator op = Operator::add;
  int line = 0;
  std::string name;
  Value value;
  std::vector<const Node*> children;
};

// The nodes lie side by side, so that freeing a deep tree takes no stack.
struct Template {
  std::deque<Node> nodes;
  const Node* root = nullptr;
};

}  // namespace wayra::jinja
