#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/character_set.h"
#include "text/grammar/cursor.h"

namespace wayra::grammar {

struct Node {
  enum class Kind : uint8_t {
    end,     // of a rule
    bytes,   // takes one byte from `low` to `high`
    tokens,  // takes one token of the set `operand`
    call,    // matches the rule `operand`
    fork,    // goes on at `operand` too
    jump,
    dead,
  };
  Kind kind;
  uint8_t low = 0, high = 0;
  int32_t operand = 0;
  int32_t next = 0;
};

// Every rule ends in this one node.
inline constexpr int32_t kEndNode = 0;

struct Rule {
  std::string name;  // empty for the body of a repetition
  int32_t start = -1;
  bool matches_empty = false;
  int32_t rank = 0;  // below that of each rule that it can start with
};

// A grammar as finite automata over bytes and tokens that call each other. From each live node the end can be reached.
struct Network {
  std::vector<Node> nodes{{Node::Kind::end}};
  std::vector<Rule> rules;
  std::vector<CharacterSet> token_sets;
  CharacterSet named_tokens;  // which characters do not match
  int32_t root = 0;
};

// Part of a rule. What follows it goes in the `next` of its last node.
struct Fragment {
  int32_t first, last;
};

class NetworkBuilder {
 public:
  Fragment empty();
  Fragment bytes(std::string_view text);
  Fragment characters(const CharacterSet& set);
  Fragment tokens(CharacterSet set);
  Fragment call(int32_t rule);
  Fragment sequence(Fragment before, Fragment after);
  Fragment choice(const std::vector<Fragment>& alternatives);
  Fragment repeat(Fragment body, Repetition count);

  int32_t add_rule(std::string name);
  void define(int32_t rule, Fragment body);

  // Throws an Error if a rule is undefined or left-recursive, or if the root matches nothing.
  Network finish(int32_t root, CharacterSet named_tokens) &&;

 private:
  Fragment add(Node node);
  Fragment byte(Range range);

  Network network_;
};

}  // namespace wayra::grammar
