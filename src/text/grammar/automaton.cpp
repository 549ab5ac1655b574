#include "text/grammar/automaton.h"

#include <algorithm>
#include <bit>
#include <map>
#include <string_view>
#include <unordered_set>

#include "base/error.h"

namespace wayra::grammar {
namespace {

using Kind = Node::Kind;

// A step of a closure takes about as long as this many tests of a byte.
constexpr int64_t kStepsPerVisit = 4;

struct Call {
  int32_t start = 0;
  Items callers;
};

void sort_unique(Items& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace

void Budget::spend(int64_t steps) {
  steps_ -= steps;
  require(steps_ >= 0, "the grammar is past the limit of cost; make it less ambiguous, or its repetitions smaller");
}

void Budget::add_token() { steps_ = std::min(steps_ + kPerToken, kMost); }

size_t Automaton::Sets::Hash::operator()(const Items& items) const {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)});
}

int32_t Automaton::Sets::number(const Items& items) {
  constexpr size_t kOverheadBytes = 96;
  const auto [entry, is_new] = numbers_.try_emplace(items, sets_.size());
  if (is_new) {
    sets_.push_back(&entry->first);
    bytes_ += items.size() * sizeof(Item) + kOverheadBytes;
  }
  return entry->second;
}

struct Automaton::Closure {
  Items pending;
  Items waiting;                             // for input, or at the end of the root
  std::map<int32_t, Call> calls;             // by the rank of the rule
  std::unordered_set<uint64_t> more_visits;  // to a node that was first seen with other callers
};

Automaton::Automaton(Network network) : network_(std::move(network)), visits_(network_.nodes.size()) {
  std::array<bool, 257> starts_class{};
  for (const Node& node : network_.nodes) {
    if (node.kind == Kind::bytes) starts_class[node.low] = starts_class[node.high + 1] = true;
  }
  for (size_t byte = 1; byte < class_of_.size(); ++byte) class_of_[byte] = class_of_[byte - 1] + starts_class[byte];
  classes_ = class_of_.back() + 1;
  forget_states();
}

void Automaton::forget_states() {
  states_ = Sets();
  steps_ = std::vector<State>(classes_, kDead);
}

size_t Automaton::lasting_bytes() const {
  return callers_.bytes() + network_.nodes.size() * (sizeof(Node) + sizeof(Visit)) +
         network_.rules.size() * sizeof(Rule);
}

Automaton::State Automaton::state_of(const Items& closed) {
  const State state = states_.number(closed);
  steps_.resize(states_.size() * classes_, kUnknown);
  return state;
}

Automaton::State Automaton::find_next(State state, uint8_t byte, Budget& budget) {
  budget.spend(std::ssize(items(state)));
  Items moved;
  for (const Item item : items(state)) {
    const Node& node = network_.nodes[item.node];
    if (node.kind == Kind::bytes && node.low <= byte && byte <= node.high) moved.push_back({node.next, item.callers});
  }
  const State found = moved.empty() ? kDead : close(std::move(moved), budget);
  return steps_[static_cast<size_t>(state) * classes_ + class_of_[byte]] = found;
}

bool Automaton::visit(Item item, Closure& closure) {
  Visit& first = visits_[item.node];
  if (first.closure != closures_) {
    first = {closures_, item.callers};
    return true;
  }
  return first.callers != item.callers && closure.more_visits.insert(std::bit_cast<uint64_t>(item)).second;
}

void Automaton::follow(Closure& closure, bool ends_rules, Budget& budget) {
  // What follows the end of the item's rule.
  const auto add_callers = [&](Item item, Items& to) {
    const Items& callers = callers_[item.callers];
    budget.spend(std::ssize(callers) * kStepsPerVisit);
    to.insert(to.end(), callers.begin(), callers.end());
  };
  while (!closure.pending.empty()) {
    const Item item = closure.pending.back();
    closure.pending.pop_back();
    budget.spend(kStepsPerVisit);
    const Node& node = network_.nodes[item.node];
    if ((node.kind == Kind::end && !ends_rules) || !visit(item, closure)) continue;
    const Item next{node.next, item.callers};
    switch (node.kind) {
      case Kind::end:
        if (item.callers == kNoCallers) closure.waiting.push_back(item);
        add_callers(item, closure.pending);
        break;
      case Kind::bytes:
      case Kind::tokens:
        closure.waiting.push_back(item);
        break;
      case Kind::fork:
        closure.pending.push_back({node.operand, item.callers});
        [[fallthrough]];
      case Kind::jump:
        closure.pending.push_back(next);
        break;
      case Kind::call: {
        const Rule& rule = network_.rules[node.operand];
        Call& call = closure.calls[rule.rank];
        call.start = rule.start;
        // A call that ends its rule returns to that rule's callers, so that right recursion makes no new states.
        if (next.node == kEndNode && item.callers != kNoCallers) {
          add_callers(item, call.callers);
        } else {
          call.callers.push_back(next);
        }
        if (rule.matches_empty) closure.pending.push_back(next);
        break;
      }
      case Kind::dead:
        break;
    }
  }
}

Automaton::State Automaton::close(Items items, Budget& budget) {
  ++closures_;
  Closure closure{.pending = std::move(items)};
  follow(closure, true, budget);
  // In this order, all callers of a rule are known before it starts. If it ends at once, they have gone on already.
  while (!closure.calls.empty()) {
    Call call = std::move(closure.calls.extract(closure.calls.begin()).mapped());
    sort_unique(call.callers);
    closure.pending.push_back({call.start, callers_.number(call.callers)});
    follow(closure, false, budget);
  }
  sort_unique(closure.waiting);
  const size_t known = states_.size();
  const State state = state_of(closure.waiting);
  budget.spend(static_cast<int64_t>((states_.size() - known) * classes_));
  return state;
}

}  // namespace wayra::grammar
