#include "text/grammar/grammar.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>

#include "base/error.h"
#include "text/grammar/automaton.h"
#include "text/grammar/gbnf_parser.h"

namespace wayra {
namespace {

using namespace grammar;

constexpr size_t kMaxCachedGrammars = 32;
constexpr size_t kMaxCacheBytes = size_t{128} << 20;
constexpr size_t kMaxStateBytes = size_t{32} << 20;  // of one grammar, which then forgets its states and masks
constexpr size_t kMaxLastingBytes = 2 * kMaxCacheBytes;

using Mask = std::vector<uint32_t>;

void set_bit(Mask& mask, TokenId token, bool value) {
  const uint32_t bit = uint32_t{1} << (token % 32);
  mask[token / 32] = value ? mask[token / 32] | bit : mask[token / 32] & ~bit;
}

// A grammar over one vocabulary, with what its replies have learnt of it so far.
class CompiledGrammar {
 public:
  CompiledGrammar(std::string_view source, std::shared_ptr<const TokenTrie> trie)
      : trie_(std::move(trie)), automaton_(parse_gbnf(source, *trie_)) {
    Budget budget;
    start_ = automaton_.items(automaton_.close(automaton_.start(), budget));
    measure();
  }

  const Items& start() const { return start_; }
  size_t bytes() const { return bytes_; }

  // Empty if the token is refused. An end token leaves the place as it is.
  Items after(const Items& place, TokenId token, Budget& budget) {
    if (token < 0 || token >= trie_->tokenizer.size()) return {};
    if (trie_->tokenizer.ends_generation(token)) return Automaton::is_complete(place) ? place : Items();
    const std::scoped_lock lock(mutex_);
    Automaton::State state = enter(place, budget);
    const Network& network = automaton_.network();
    if (!trie_->is_text(token) || network.named_tokens.contains(token)) state = Automaton::kDead;
    for (const uint8_t byte : trie_->tokenizer.bytes(token)) state = automaton_.next(state, byte, budget);

    Items moved;
    for (const Item item : place) {
      const Node& node = network.nodes[item.node];
      if (node.kind == Node::Kind::tokens && network.token_sets[node.operand].contains(token)) {
        moved.push_back({node.next, item.callers});
      }
    }
    if (moved.empty()) return automaton_.items(state);
    moved.insert(moved.end(), automaton_.items(state).begin(), automaton_.items(state).end());
    return automaton_.items(automaton_.close(std::move(moved), budget));
  }

  void fill_mask(const Items& place, std::span<uint32_t> out, Budget& budget) {
    const std::scoped_lock lock(mutex_);
    const Automaton::State state = enter(place, budget);
    auto known = masks_.find(state);
    if (known == masks_.end()) known = masks_.emplace(state, make_mask(state, budget)).first;
    const size_t words = std::min(out.size(), known->second.size());
    std::fill(std::copy_n(known->second.begin(), words, out.begin()), out.end(), 0);
  }

 private:
  size_t mask_words() const { return (trie_->tokenizer.size() + 31) / 32; }
  size_t state_bytes() const { return automaton_.state_bytes() + masks_.size() * mask_words() * sizeof(uint32_t); }
  void measure() { bytes_ = state_bytes() + automaton_.lasting_bytes(); }

  Automaton::State enter(const Items& place, Budget& budget) {
    budget.spend(std::ssize(place));
    if (state_bytes() > kMaxStateBytes) {
      automaton_.forget_states();
      masks_.clear();
    }
    measure();
    require(automaton_.lasting_bytes() <= kMaxLastingBytes, "the grammar is past the limit of memory");
    return automaton_.restore(place);
  }

  Mask text_mask(Automaton::State state, Budget& budget) {
    Mask mask(mask_words());
    std::vector<Automaton::State> path(trie_->longest + 1, state);
    const std::span<const TokenTrie::Node> nodes = trie_->nodes;
    for (size_t i = 0; i < nodes.size();) {
      const TokenTrie::Node node = nodes[i];
      const Automaton::State next = automaton_.next(path[node.depth], node.byte, budget);
      if (next == Automaton::kDead) {
        i = node.subtree_end;
        continue;
      }
      path[node.depth + 1] = next;
      if (node.token >= 0) set_bit(mask, node.token, true);
      ++i;
    }
    return mask;
  }

  Mask make_mask(Automaton::State state, Budget& budget) {
    Mask mask = text_mask(state, budget);
    const auto set_all = [&](const CharacterSet& tokens, bool value) {
      for (const Range range : tokens.ranges()) {
        budget.spend(range.high - range.low + 1);
        for (TokenId token = range.low; token <= range.high; ++token) set_bit(mask, token, value);
      }
    };
    const Network& network = automaton_.network();
    set_all(network.named_tokens, false);
    for (const Item item : automaton_.items(state)) {
      const Node& node = network.nodes[item.node];
      if (node.kind == Node::Kind::tokens) set_all(network.token_sets[node.operand], true);
    }
    const bool complete = Automaton::is_complete(automaton_.items(state));
    for (const TokenId token : trie_->tokenizer.end_tokens()) set_bit(mask, token, complete);
    return mask;
  }

  std::shared_ptr<const TokenTrie> trie_;
  std::mutex mutex_;
  Automaton automaton_;
  Items start_;
  std::unordered_map<Automaton::State, Mask> masks_;
  std::atomic<size_t> bytes_ = 0;
};

}  // namespace

class GrammarMatcher::State {
 public:
  std::shared_ptr<CompiledGrammar> grammar;
  Items place = grammar->start();
  Budget budget;
};

GrammarMatcher::GrammarMatcher(std::unique_ptr<State> state) : state_(std::move(state)) {}
GrammarMatcher::GrammarMatcher(GrammarMatcher&&) noexcept = default;
GrammarMatcher& GrammarMatcher::operator=(GrammarMatcher&&) noexcept = default;
GrammarMatcher::~GrammarMatcher() = default;

void GrammarMatcher::fill_mask(std::span<uint32_t> mask) {
  state_->grammar->fill_mask(state_->place, mask, state_->budget);
}

bool GrammarMatcher::allows(TokenId token) {
  return !state_->grammar->after(state_->place, token, state_->budget).empty();
}

bool GrammarMatcher::accept(TokenId token) {
  Items place = state_->grammar->after(state_->place, token, state_->budget);
  if (place.empty()) return false;
  state_->place = std::move(place);
  state_->budget.add_token();
  return true;
}

bool GrammarMatcher::complete() const { return Automaton::is_complete(state_->place); }

bool GrammarMatcher::finished() const { return complete() && state_->place.size() == 1; }

struct GrammarCompiler::Parts {
  struct Entry {
    std::string source;
    std::shared_ptr<CompiledGrammar> grammar;
  };

  // The caller holds the mutex.
  std::shared_ptr<CompiledGrammar> find(std::string_view source) {
    size_t bytes = 0, count = 0;
    recent.remove_if([&](const Entry& entry) {
      bytes += entry.source.size() + entry.grammar->bytes();
      return ++count > kMaxCachedGrammars || bytes > kMaxCacheBytes;
    });
    const auto entry = std::ranges::find(recent, source, &Entry::source);
    if (entry == recent.end()) return nullptr;
    recent.splice(recent.begin(), recent, entry);
    return entry->grammar;
  }

  const Tokenizer& tokenizer;
  std::mutex mutex;
  std::shared_ptr<const TokenTrie> trie;
  std::list<Entry> recent;  // the latest first
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer) : parts_(new Parts{tokenizer}) {}
GrammarCompiler::~GrammarCompiler() = default;

GrammarMatcher GrammarCompiler::compile(std::string_view gbnf) const {
  std::unique_lock lock(parts_->mutex);
  if (!parts_->trie) parts_->trie = std::make_shared<TokenTrie>(parts_->tokenizer);
  std::shared_ptr<CompiledGrammar> grammar = parts_->find(gbnf);
  if (!grammar) {
    lock.unlock();
    const auto fresh = std::make_shared<CompiledGrammar>(gbnf, parts_->trie);
    lock.lock();
    grammar = parts_->find(gbnf);
    if (!grammar) grammar = parts_->recent.emplace_front(Parts::Entry{std::string(gbnf), fresh}).grammar;
  }
  return GrammarMatcher(std::make_unique<GrammarMatcher::State>(GrammarMatcher::State{std::move(grammar)}));
}

}  // namespace wayra
