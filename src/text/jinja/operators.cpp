#include "text/jinja/operators.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace wayra::jinja {
namespace {

[[noreturn]] void fail_operands(std::string_view verb, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  fail("cannot {} {} and {}", verb, left.type_name(), right.type_name());
}

bool is_list_or_tuple(const Value& value) {
  return value.is(Kind::list) && (value.list().type() == List::Type::list || value.list().type() == List::Type::tuple);
}

bool same_sequences(const Value& left, const Value& right) {
  return is_list_or_tuple(left) && is_list_or_tuple(right) && left.list().type() == right.list().type();
}

Integer checked(bool overflowed, Integer result) {
  // With this much room to spare, neither a sum nor a negation can overflow.
  constexpr Integer kLargest = Integer{1} << 100;
  require(!overflowed && result <= kLargest && result >= -kLargest, "an integer is beyond 2^100");
  return result;
}

Integer checked_product(Integer left, Integer right) {
  Integer product = 0;
  const bool overflowed = __builtin_mul_overflow(left, right, &product);
  return checked(overflowed, product);
}

Integer integer_arithmetic(Operator op, Integer left, Integer right) {
  if (op == Operator::add) return checked(false, left + right);
  if (op == Operator::subtract) return checked(false, left - right);
  if (op == Operator::multiply) return checked_product(left, right);
  if (op == Operator::power) {
    Integer result = 1;
    for (; right > 0; --right) {
      Budget::spend_steps(1);
      result = checked_product(result, left);
    }
    return result;
  }
  require(right != 0, "division by zero");
  const Integer quotient = left / right - Integer{left % right != 0 && (left < 0) != (right < 0)};
  return op == Operator::floor_divide ? quotient : left - quotient * right;
}

double real_arithmetic(Operator op, double left, double right) {
  if (op == Operator::add) return left + right;
  if (op == Operator::subtract) return left - right;
  if (op == Operator::multiply) return left * right;
  if (op == Operator::power) return std::pow(left, right);
  require(right != 0, "division by zero");
  if (op == Operator::divide) return left / right;
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return op == Operator::modulo ? remainder : std::round((left - remainder) / right);
}

Value add_texts(const Text& left, const Text& right) {
  const bool markup = left.markup || right.markup;
  Text sum = markup ? escape_html(left) : left;
  sum.append(markup ? escape_html(right) : right);
  return sum;
}

Value repeat(const Value& sequence, int64_t count) {
  Value result = sequence.is(Kind::string) ? Value(Text()) : Value(List({}, sequence.list().type()));
  for (; count > 0 && sequence.truthy(); --count) {
    Budget::spend_steps(2);
    result = operate(Operator::add, result, sequence);
  }
  return result;
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) {
    const bool whole = left.is_whole() && right.is_whole() && op != Operator::divide &&
                       (op != Operator::power || right.integer() >= 0);
    const Value result = whole ? Value(integer_arithmetic(op, left.integer(), right.integer()))
                               : Value(real_arithmetic(op, left.real(), right.real()));
    return result.with_origin(std::min(left.origin(), right.origin()));
  }
  if (op == Operator::add) {
    if (left.is(Kind::string) && right.is(Kind::string)) return add_texts(left.text(), right.text());
    if (same_sequences(left, right)) return left.list().followed_by(right.list());
  }
  if (op == Operator::multiply) {
    const auto& [sequence, count] = left.is_whole() ? std::tie(right, left) : std::tie(left, right);
    if (count.is_whole() && (sequence.is(Kind::string) || is_list_or_tuple(sequence))) {
      return repeat(sequence, count.index());
    }
  }
  if (op == Operator::modulo && left.is(Kind::string)) return format_with_percent(left.text(), right);
  constexpr std::array kVerbs = {"add", "subtract", "multiply", "divide", "divide", "divide", "exponentiate"};
  fail_operands(kVerbs.at(static_cast<size_t>(op)), left, right);
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::string)) return find(container.text().view(), item.text().view()) != std::string_view::npos;
  if (container.is(Kind::dict)) return container.dict().find(item) != nullptr;
  const List items = iterate(container);
  for (size_t i = 0; i < items.size(); ++i) {
    if (equal(items[i], item)) return true;
  }
  return false;
}

Value loop_attribute(const Loop& loop, std::string_view name) {
  const size_t size = loop.items.size();
  const size_t index = loop.index;
  if (name == "index0") return index;
  if (name == "index") return index + 1;
  if (name == "first") return index == 0;
  if (name == "last") return index + 1 == size;
  if (name == "length") return size;
  if (name == "revindex") return size - index;
  if (name == "revindex0") return size - index - 1;
  if (name == "previtem" && index > 0) return loop.items[index - 1];
  if (name == "nextitem" && index + 1 < size) return loop.items[index + 1];
  if (name == "depth") return size_t{1};
  if (name == "depth0") return size_t{0};
  return {};
}

// What Python's getattr finds.
Value own_attribute(const Value& object, std::string_view name) {
  if (const Builtin* method = find_method(object, name)) return Callable{.name = method->name, .self = object};
  if (object.is(Kind::loop)) return loop_attribute(object.loop(), name);
  const Value* found = object.is(Kind::name_space) ? object.name_space().find(name) : nullptr;
  return found != nullptr ? *found : Value();
}

Value item_at(const Value& sequence, int64_t index) {
  const auto size = static_cast<int64_t>(length(sequence));
  if (index < 0) index += size;
  if (index < 0 || index >= size) return {};
  if (sequence.is(Kind::list)) return sequence.list()[index];
  const std::string_view view = sequence.text().view();
  const size_t start = skip_characters(view, 0, index);
  return sequence.text().substr(start, character_at(view, start).size);
}

bool is_indexable(const Value& value) {
  return value.is(Kind::string) || (value.is(Kind::list) && value.list().subscriptable());
}

Text slice_text(const Text& text, int64_t start, int64_t step, size_t count) {
  if (step == 1) {
    const size_t first = skip_characters(text.view(), 0, start);
    return text.substr(first, skip_characters(text.view(), first, count) - first);
  }
  const std::vector<Text> characters = split_characters(text);
  Text result;
  for (size_t i = 0; i < count; ++i) result.append(characters[start + static_cast<int64_t>(i) * step]);
  return result;
}

}  // namespace

Value operate(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::concatenate: {
      Text joined = to_text(left);
      joined.append(to_text(right));
      joined.markup = false;
      return joined;
    }
    case Operator::equal:
      return equal(left, right);
    case Operator::not_equal:
      return !equal(left, right);
    case Operator::less:
      return less(left, right);
    case Operator::less_equal:
      return less(left, right) || equal(left, right);
    case Operator::greater:
      return operate(Operator::less, right, left);
    case Operator::greater_equal:
      return operate(Operator::less_equal, right, left);
    case Operator::in:
      return contains(right, left);
    case Operator::not_in:
      return !contains(right, left);
    default:
      return arithmetic(op, left, right);
  }
}

bool less(const Value& left, const Value& right) {
  Budget::spend_steps(1);
  if (left.is_whole() && right.is_whole()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.real() < right.real();
  if (left.is(Kind::string) && right.is(Kind::string)) {
    Budget::spend_scan(std::min(left.text().size(), right.text().size()));
    return left.text().view() < right.text().view();  // UTF-8 sorts as its code points do
  }
  if (!same_sequences(left, right)) fail_operands("compare", left, right);
  const List& first = left.list();
  const List& second = right.list();
  for (size_t i = 0; i < first.size() && i < second.size(); ++i) {
    if (!equal(first[i], second[i])) return less(first[i], second[i]);
  }
  return first.size() < second.size();
}

bool is_iterable(const Value& value) {
  return value.is(Kind::list) || value.is(Kind::dict) || value.is(Kind::string) || value.is(Kind::undefined);
}

List iterate(const Value& value) {
  if (!is_iterable(value)) fail("cannot loop over {}", value.type_name());
  if (value.is(Kind::list)) return value.list();
  if (value.is(Kind::string)) return List(split_characters(value.text()));
  std::vector<Value> keys;
  if (value.is(Kind::dict)) {
    for (const auto& [key, item] : value.dict().entries()) keys.push_back(key);
  }
  return List(std::move(keys));
}

size_t length(const Value& value) {
  if (value.is(Kind::string)) return count_characters(value.text().view());
  if (value.is(Kind::dict)) return value.dict().size();
  if (value.is(Kind::undefined)) return 0;
  if (value.is(Kind::list) && value.list().type() != List::Type::generator) return value.list().size();
  fail("{} has no length", value.type_name());
}

List pairs(const Dict& dict, List::Type type) {
  std::vector<Value> tuples;
  for (const auto& [key, value] : dict.entries()) tuples.emplace_back(List({key, value}, List::Type::tuple));
  return List(std::move(tuples), type);
}

Value get_attribute(const Value& object, std::string_view name) {
  object.require_defined();
  Value attribute = own_attribute(object, name);
  if (!attribute.is(Kind::undefined)) return attribute;
  const Value* item = object.is(Kind::dict) ? object.dict().find(name) : nullptr;
  return item != nullptr ? *item : Undefined{name};
}

Value get_item(const Value& object, const Value& key) {
  object.require_defined();
  if (object.is(Kind::dict) && !key.is(Kind::dict) && (!key.is(Kind::list) || key.list().type() != List::Type::list)) {
    if (const Value* item = object.dict().find(key)) return *item;
  }
  if (key.is_whole() && is_indexable(object)) return item_at(object, key.index());
  return key.is(Kind::string) ? own_attribute(object, key.text().view()) : Value();
}

size_t count_steps(int64_t start, int64_t stop, int64_t step) {
  require(step != 0, "a step cannot be zero");
  const int64_t distance = step > 0 ? stop - start : start - stop;
  return distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0;
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexable(object)) object.fail_expected("a list or a string to slice");
  const auto size = static_cast<int64_t>(length(object));
  const int64_t stride = step.is(Kind::none) ? 1 : step.index();
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (given.is(Kind::none)) return otherwise;
    return std::clamp(given.index() + (given.index() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = bound(start, stride > 0 ? lowest : highest);
  const size_t count = count_steps(first, bound(stop, stride > 0 ? highest : lowest), stride);
  if (object.is(Kind::list)) return object.list().slice(first, stride, count);
  return slice_text(object.text(), first, stride, count);
}

}  // namespace wayra::jinja
