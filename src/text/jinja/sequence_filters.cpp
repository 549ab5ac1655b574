// Filters of lists and dicts.

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace wayra::jinja {
namespace {

Value generator(std::vector<Value> items) { return List(std::move(items), List::Type::generator); }

// Follows a path such as "function.name" or "calls.0". With no path, gives the item itself.
Value follow(Value item, const Value& path) {
  if (path.is(Kind::undefined) || path.is(Kind::none)) return item;
  if (!path.is(Kind::string)) return get_item(item, path);
  for (const Text& part : split(path.text(), ".")) {
    const bool numeric = !part.empty() && part.view().find_first_not_of("0123456789") == std::string_view::npos;
    item = get_item(item, numeric ? call_filter("int", part, {}) : part);
  }
  return item;
}

std::vector<Value> attributes(const Value& sequence, const Value& path) {
  std::vector<Value> items = iterate(sequence).items();
  for (Value& item : items) item = follow(item, path);
  return items;
}

// What the items are compared by.
std::vector<Value> keys(const Value& sequence, const Value& case_sensitive, const Value& path) {
  std::vector<Value> keys = attributes(sequence, path);
  for (Value& key : keys) {
    if (key.is(Kind::string) && !case_sensitive.truthy()) key = change_case(key.text(), Case::lower);
  }
  return keys;
}

Value sorted(const List& items, const std::vector<Value>& keys, bool descending) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    // Equal keys need not have an order: two Nones, say.
    return !equal(keys[a], keys[b]) && (descending ? less(keys[b], keys[a]) : less(keys[a], keys[b]));
  });
  std::vector<Value> result;
  result.reserve(order.size());
  for (const size_t index : order) result.push_back(items[index]);
  return List(std::move(result));
}

Value sort(const Value& self, const Arguments& arguments) {
  return sorted(iterate(self), keys(self, arguments[1], arguments[2]), arguments[0].truthy());
}

Value dictsort(const Value& self, const Arguments& arguments) {
  const std::string_view by = arguments.optional_view(1).value_or("key");
  require(by == "key" || by == "value", "dictsort sorts by key or by value");
  const List entries = pairs(self.dict(), List::Type::list);
  return sorted(entries, keys(entries, arguments[0], int64_t{by == "key" ? 0 : 1}), arguments[2].truthy());
}

Value unique(const Value& self, const Arguments& arguments) {
  const List items = iterate(self);
  const std::vector<Value> item_keys = keys(self, arguments[0], arguments[1]);
  Dict seen;
  std::vector<Value> firsts;
  for (size_t i = 0; i < items.size(); ++i) {
    seen.set(item_keys[i], None{});
    if (seen.size() > firsts.size()) firsts.push_back(items[i]);
  }
  return generator(std::move(firsts));
}

template <Operator Beats>
Value extreme(const Value& self, const Arguments& arguments) {
  const std::vector<Value> item_keys = keys(self, arguments[0], arguments[1]);
  size_t best = 0;
  for (size_t i = 1; i < item_keys.size(); ++i) {
    if (operate(Beats, item_keys[i], item_keys[best]).truthy()) best = i;
  }
  return item_keys.empty() ? Value() : iterate(self)[best];
}

Value sum(const Value& self, const Arguments& arguments) {
  Value total = arguments.given(1) ? arguments[1] : Value(int64_t{0});
  for (const Value& item : attributes(self, arguments[0])) total = operate(Operator::add, total, item);
  return total;
}

Value join(const Value& self, const Arguments& arguments) {
  const Text separator = to_text(arguments[0]);
  const std::vector<Value> items = attributes(self, arguments[1]);
  Text joined;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) joined.append(separator);
    joined.append(to_text(items[i]));
  }
  return joined;
}

// What a filter passes on to the test or filter that it was told to apply.
Arguments arguments_from(const Arguments& arguments, size_t first) {
  Arguments rest{.named = arguments.named};
  for (size_t i = first; i < arguments.positional.size(); ++i) rest.positional.push_back(arguments[i]);
  return rest;
}

Value map(const Value& self, const Arguments& arguments) {
  if (!self.truthy()) return generator({});
  const Value* path = arguments.named.find("attribute");
  if (arguments.positional.empty() && path != nullptr) {
    std::vector<Value> items = attributes(self, *path);
    const Value* fallback = arguments.named.find("default");
    for (Value& item : items) {
      if (item.is(Kind::undefined) && fallback != nullptr && !fallback->is(Kind::none)) item = *fallback;
    }
    return generator(std::move(items));
  }
  // map('map', 'map', ...) recurses once for each name.
  check_depth(static_cast<int>(arguments.positional.size()), kMaxNesting);
  std::vector<Value> items = iterate(self).items();
  Budget::spend_memory(items.size() * sizeof(Value));  // each level of that recursion holds a copy
  for (Value& item : items) item = call_filter(arguments[0].text().view(), item, arguments_from(arguments, 1));
  return generator(std::move(items));
}

template <bool Keep, bool ByAttribute>
Value select(const Value& self, const Arguments& arguments) {
  if (!self.truthy()) return generator({});
  require(!ByAttribute || arguments.given(0), "the name of an attribute is missing");
  const size_t test = ByAttribute ? 1 : 0;
  std::vector<Value> kept;
  for (const Value& item : iterate(self).items()) {
    const Value subject = ByAttribute ? follow(item, arguments[0]) : item;
    const bool passes = arguments.given(test)
                            ? call_test(arguments[test].text().view(), subject, arguments_from(arguments, test + 1))
                            : subject.truthy();
    if (passes == Keep) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value items(const Value& self, const Arguments& /*arguments*/) {
  return self.is(Kind::undefined) ? generator({}) : pairs(self.dict(), List::Type::generator);
}

Value item_at(const Value& self, int64_t index) {
  return get_item(self.is(Kind::string) ? self : iterate(self).as(List::Type::list), index);
}

Value first(const Value& self, const Arguments& /*arguments*/) { return item_at(self, 0); }

// Like `length`, refuses a generator.
Value last(const Value& self, const Arguments& /*arguments*/) { return length(self) > 0 ? item_at(self, -1) : Value(); }

Value reverse(const Value& self, const Arguments& /*arguments*/) {
  if (self.is(Kind::string)) return get_slice(self, None{}, None{}, int64_t{-1});
  const List items = iterate(self);
  // Python reverses a sequence lazily, and can reverse a generator only by making a list of it.
  return items.slice(static_cast<int64_t>(items.size()) - 1, -1, items.size())
      .as(items.type() == List::Type::generator ? List::Type::list : List::Type::generator);
}

Value count(const Value& self, const Arguments& /*arguments*/) { return length(self); }

constexpr Builtin kFilters[] = {
    {"length", "", count},
    {"count", "", count},
    {"list", "", [](const Value& self, const Arguments&) -> Value { return iterate(self).as(List::Type::list); }},
    {"items", "", items},
    {"join", "d attribute", join},
    {"first", "", first},
    {"last", "", last},
    {"reverse", "", reverse},
    {"map", "*", map},
    {"select", "*", select<true, false>},
    {"reject", "*", select<false, false>},
    {"selectattr", "*", select<true, true>},
    {"rejectattr", "*", select<false, true>},
    {"sort", "reverse case_sensitive attribute", sort},
    {"dictsort", "case_sensitive by reverse", dictsort},
    {"unique", "case_sensitive attribute", unique},
    {"min", "case_sensitive attribute", extreme<Operator::less>},
    {"max", "case_sensitive attribute", extreme<Operator::greater>},
    {"sum", "attribute start", sum},
};

}  // namespace

const Builtin* find_sequence_filter(std::string_view name) { return find_builtin(kFilters, name); }

}  // namespace wayra::jinja
