#include "text/grammar/network.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/printable.h"

namespace wayra::grammar {
namespace {

using Kind = Node::Kind;

constexpr size_t kMaxNodes = 2'000'000;

// The node that `node` needs besides its `next`, or that it can take instead.
int32_t second_successor(const Network& network, const Node& node) {
  if (node.kind == Kind::call) return network.rules[node.operand].start;
  return node.kind == Kind::fork ? node.operand : node.next;
}

// Which nodes lead to the end of their rule.
std::vector<bool> leads_to_end(const Network& network, bool taking_input) {
  const std::vector<Node>& nodes = network.nodes;
  // Linked lists of the edges into each node. Node n has the edges 2n and 2n + 1.
  std::vector<int32_t> first_edge(nodes.size(), -1), next_edge(2 * nodes.size());
  for (int32_t edge = 2; edge < std::ssize(next_edge); ++edge) {
    const Node& node = nodes[edge / 2];
    next_edge[edge] = std::exchange(first_edge[edge % 2 == 0 ? node.next : second_successor(network, node)], edge);
  }

  std::vector<bool> leads(nodes.size());
  leads[kEndNode] = true;
  for (std::vector<int32_t> pending{kEndNode}; !pending.empty();) {
    const int32_t reached = pending.back();
    pending.pop_back();
    for (int32_t edge = first_edge[reached]; edge >= 0; edge = next_edge[edge]) {
      const Node& node = nodes[edge / 2];
      if (leads[edge / 2] || node.kind == Kind::dead) continue;
      if (!taking_input && (node.kind == Kind::bytes || node.kind == Kind::tokens)) continue;
      if (node.kind == Kind::call && !(leads[node.next] && leads[second_successor(network, node)])) continue;
      leads[edge / 2] = true;
      pending.push_back(edge / 2);
    }
  }
  return leads;
}

// For each rule, those that it can call before it has taken any input.
std::vector<std::vector<int32_t>> first_calls(const Network& network) {
  std::vector<std::vector<int32_t>> calls(network.rules.size());
  std::vector<bool> seen(network.nodes.size());
  for (size_t rule = 0; rule < calls.size(); ++rule) {
    for (std::vector<int32_t> pending{network.rules[rule].start}; !pending.empty();) {
      const int32_t index = pending.back();
      pending.pop_back();
      if (seen[index]) continue;
      seen[index] = true;
      const Node& node = network.nodes[index];
      if (node.kind == Kind::call) calls[rule].push_back(node.operand);
      if (node.kind == Kind::fork) pending.push_back(node.operand);
      const bool skips_call = node.kind == Kind::call && network.rules[node.operand].matches_empty;
      if (skips_call || node.kind == Kind::fork || node.kind == Kind::jump) pending.push_back(node.next);
    }
  }
  return calls;
}

// `callers` is above zero for the rules on a cycle and behind one.
[[noreturn]] void fail_on_cycle(const Network& network, const std::vector<std::vector<int32_t>>& calls,
                                const std::vector<int32_t>& callers) {
  std::vector<size_t> caller_of(calls.size());
  size_t rule = 0;
  for (size_t caller = 0; caller < calls.size(); ++caller) {
    if (callers[caller] == 0) continue;
    for (const int32_t called : calls[caller]) caller_of[called] = caller;
    rule = caller;
  }
  for (size_t step = 0; step < calls.size() || network.rules[rule].name.empty(); ++step) rule = caller_of[rule];
  fail("the rule '{}' can start with itself; write this left recursion with * or +",
       printable(network.rules[rule].name));
}

void rank_rules(Network& network) {
  const std::vector<std::vector<int32_t>> calls = first_calls(network);
  std::vector<int32_t> callers(calls.size()), order;
  for (const std::vector<int32_t>& list : calls) {
    for (const int32_t called : list) ++callers[called];
  }
  for (int32_t rule = 0; rule < std::ssize(calls); ++rule) {
    if (callers[rule] == 0) order.push_back(rule);
  }
  for (int32_t rank = 0; rank < std::ssize(order); ++rank) {
    network.rules[order[rank]].rank = rank;
    for (const int32_t called : calls[order[rank]]) {
      if (--callers[called] == 0) order.push_back(called);
    }
  }
  if (order.size() < calls.size()) fail_on_cycle(network, calls, callers);
}

// Afterwards a call that ends its rule has kEndNode as its `next`.
void skip_jumps(std::vector<Node>& nodes) {
  // The join of a choice is made after those inside it, so going backwards shortens whole chains.
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (nodes[node->next].kind == Kind::jump) node->next = nodes[node->next].next;
  }
}

}  // namespace

Fragment NetworkBuilder::add(Node node) {
  require(network_.nodes.size() < kMaxNodes, "with its repetitions written out, it is past the limit of {} steps",
          kMaxNodes);
  const auto index = static_cast<int32_t>(network_.nodes.size());
  network_.nodes.push_back(node);
  return {index, index};
}

Fragment NetworkBuilder::empty() { return add({Kind::jump}); }

Fragment NetworkBuilder::byte(Range range) {
  return add({Kind::bytes, static_cast<uint8_t>(range.low), static_cast<uint8_t>(range.high)});
}

Fragment NetworkBuilder::bytes(std::string_view text) {
  Fragment whole = empty();
  for (const uint8_t value : text) whole = sequence(whole, byte({value, value}));
  return whole;
}

Fragment NetworkBuilder::characters(const CharacterSet& set) {
  std::vector<Fragment> alternatives;
  for (const std::vector<Range>& ranges : set.utf8_sequences()) {
    Fragment& whole = alternatives.emplace_back(byte(ranges[0]));
    for (size_t i = 1; i < ranges.size(); ++i) whole = sequence(whole, byte(ranges[i]));
  }
  return choice(alternatives);
}

Fragment NetworkBuilder::tokens(CharacterSet set) {
  network_.token_sets.push_back(std::move(set));
  return add({.kind = Kind::tokens, .operand = static_cast<int32_t>(network_.token_sets.size() - 1)});
}

Fragment NetworkBuilder::call(int32_t rule) { return add({.kind = Kind::call, .operand = rule}); }

Fragment NetworkBuilder::sequence(Fragment before, Fragment after) {
  network_.nodes[before.last].next = after.first;
  return {before.first, after.last};
}

Fragment NetworkBuilder::choice(const std::vector<Fragment>& alternatives) {
  if (alternatives.empty()) return add({Kind::dead});
  if (alternatives.size() == 1) return alternatives[0];
  const Fragment join = empty();
  Fragment whole = sequence(alternatives[0], join);
  for (size_t i = 1; i < alternatives.size(); ++i) {
    whole = sequence(add({.kind = Kind::fork, .operand = sequence(alternatives[i], join).first}), whole);
  }
  return whole;
}

Fragment NetworkBuilder::repeat(Fragment body, Repetition count) {
  if (!count.most && count.least <= 1) {
    const Fragment loop = add({.kind = Kind::fork, .operand = body.first});
    const Fragment at_least_once = sequence(body, loop);
    return count.least == 1 ? at_least_once : loop;
  }
  if (count.least == 0 && count.most == 1) return choice({body, empty()});

  const int32_t rule = add_rule("");
  define(rule, body);
  Fragment whole = empty();
  for (int64_t i = 0; i < count.least; ++i) whole = sequence(whole, call(rule));
  if (!count.most) return sequence(whole, repeat(call(rule), {}));
  const Fragment join = empty();
  for (int64_t i = count.least; i < *count.most; ++i) {
    whole = sequence(whole, add({.kind = Kind::fork, .operand = join.first}));
    whole = sequence(whole, call(rule));
  }
  return sequence(whole, join);
}

int32_t NetworkBuilder::add_rule(std::string name) {
  network_.rules.push_back({std::move(name)});
  return static_cast<int32_t>(network_.rules.size() - 1);
}

void NetworkBuilder::define(int32_t rule, Fragment body) { network_.rules[rule].start = body.first; }

Network NetworkBuilder::finish(int32_t root, CharacterSet named_tokens) && {
  network_.root = root;
  network_.named_tokens = std::move(named_tokens);
  for (const Rule& rule : network_.rules)
    require(rule.start >= 0, "the rule '{}' is not defined", printable(rule.name));
  skip_jumps(network_.nodes);

  const std::vector<bool> skippable = leads_to_end(network_, false);
  for (Rule& rule : network_.rules) rule.matches_empty = skippable[rule.start];
  rank_rules(network_);

  // A reply must not be led to where it cannot end.
  const std::vector<bool> live = leads_to_end(network_, true);
  require(live[network_.rules[root].start], "no text can match it: its demands conflict, or it recurses without end");
  for (size_t i = 0; i < live.size(); ++i) {
    if (!live[i]) network_.nodes[i].kind = Kind::dead;
  }
  return std::move(network_);
}

}  // namespace wayra::grammar
