#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "text/grammar/network.h"

namespace wayra::grammar {

// A place in a rule, and the set of places to go on from when that rule ends.
struct Item {
  int32_t node;
  int32_t callers;

  auto operator<=>(const Item&) const = default;
};

using Items = std::vector<Item>;

// The work that a reply may still cause. Spending more throws an Error.
class Budget {
 public:
  void spend(int64_t steps);
  void add_token();

 private:
  static constexpr int64_t kMost = 20'000'000;
  static constexpr int64_t kPerToken = 200'000;

  int64_t steps_ = kMost;
};

// Earley's recognizer, with equal sets of items given one number. The sets then form a deterministic automaton, which
// is built as far as it is used: a byte costs one look-up once its step is known, and ambiguity never costs more than
// polynomial time.
class Automaton {
 public:
  using State = int32_t;
  static constexpr State kDead = 0;

  explicit Automaton(Network network);

  const Network& network() const { return network_; }
  Items start() const { return {{network_.rules[network_.root].start, kNoCallers}}; }

  // The state that holds `items` and all that they lead to without input.
  State close(Items items, Budget& budget);
  // The same for what `items` returned earlier, which stays valid after forget_states().
  State restore(const Items& closed) { return state_of(closed); }
  const Items& items(State state) const { return states_[state]; }
  static bool is_complete(const Items& closed) { return !closed.empty() && closed[0].node == kEndNode; }

  State next(State state, uint8_t byte, Budget& budget) {
    const State known = steps_[static_cast<size_t>(state) * classes_ + class_of_[byte]];
    return known != kUnknown ? known : find_next(state, byte, budget);
  }

  size_t state_bytes() const { return states_.bytes() + steps_.size() * sizeof(State); }
  size_t lasting_bytes() const;
  void forget_states();

 private:
  static constexpr State kUnknown = -1;
  static constexpr int32_t kNoCallers = 0;

  // Numbers sorted sets. The empty set is 0.
  class Sets {
   public:
    Sets() { number({}); }
    int32_t number(const Items& items);
    const Items& operator[](int32_t index) const { return *sets_[index]; }
    size_t size() const { return sets_.size(); }
    size_t bytes() const { return bytes_; }

   private:
    struct Hash {
      size_t operator()(const Items& items) const;
    };

    std::unordered_map<Items, int32_t, Hash> numbers_;
    std::vector<const Items*> sets_;
    size_t bytes_ = 0;
  };

  struct Closure;
  struct Visit {
    uint64_t closure = 0;
    int32_t callers = 0;
  };

  State state_of(const Items& closed);
  State find_next(State state, uint8_t byte, Budget& budget);
  bool visit(Item item, Closure& closure);
  void follow(Closure& closure, bool ends_rules, Budget& budget);

  Network network_;
  std::array<uint8_t, 256> class_of_{};  // bytes that no node tells apart share a class
  size_t classes_ = 0;
  Sets callers_, states_;
  std::vector<State> steps_;
  std::vector<Visit> visits_;  // by node
  uint64_t closures_ = 0;
};

}  // namespace wayra::grammar
