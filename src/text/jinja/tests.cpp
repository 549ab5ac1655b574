// What may follow `is`.

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace wayra::jinja {
namespace {

template <Kind Wanted>
Value is_kind(const Value& self, const Arguments& /*arguments*/) {
  return self.is(Wanted);
}

template <bool Wanted>
Value is_constant(const Value& self, const Arguments& /*arguments*/) {
  return self.is(Kind::boolean) && self.truthy() == Wanted;
}

template <Operator Op>
Value compares(const Value& self, const Arguments& arguments) {
  return operate(Op, self, arguments[0]);
}

Value leaves_remainder(const Value& self, const Value& divisor, int64_t remainder) {
  return equal(operate(Operator::modulo, self, divisor), remainder);
}

Value satisfies(const Value& self, std::string_view method) {
  const Value text = to_text(self);
  return find_method(text, method)->call(text, {});
}

Value is_sequence(const Value& self, const Arguments& /*arguments*/) {
  return self.is(Kind::list) ? self.list().subscriptable() : is_iterable(self);
}

Value is_same(const Value& self, const Arguments& arguments) {
  const Value& other = arguments[0];
  if (self.kind() != other.kind()) return false;
  if (self.is(Kind::list)) return &self.list() == &other.list();
  return self.is(Kind::dict) ? &self.dict() == &other.dict() : equal(self, other);
}

constexpr Builtin kTests[] = {
    {"defined", "", [](const Value& self, const Arguments&) -> Value { return !self.is(Kind::undefined); }},
    {"undefined", "", is_kind<Kind::undefined>},
    {"none", "", is_kind<Kind::none>},
    {"string", "", is_kind<Kind::string>},
    {"mapping", "", is_kind<Kind::dict>},
    {"boolean", "", is_kind<Kind::boolean>},
    {"integer", "", is_kind<Kind::integer>},
    {"float", "", is_kind<Kind::real>},
    {"number", "", [](const Value& self, const Arguments&) -> Value { return self.is_number(); }},
    {"iterable", "", [](const Value& self, const Arguments&) -> Value { return is_iterable(self); }},
    {"sequence", "", is_sequence},
    {"callable", "",
     [](const Value& self, const Arguments&) -> Value { return self.is(Kind::callable) || self.is(Kind::undefined); }},
    {"true", "", is_constant<true>},
    {"false", "", is_constant<false>},
    {"odd", "", [](const Value& self, const Arguments&) { return leaves_remainder(self, int64_t{2}, 1); }},
    {"even", "", [](const Value& self, const Arguments&) { return leaves_remainder(self, int64_t{2}, 0); }},
    {"divisibleby", "num",
     [](const Value& self, const Arguments& arguments) { return leaves_remainder(self, arguments[0], 0); }},
    {"lower", "", [](const Value& self, const Arguments&) { return satisfies(self, "islower"); }},
    {"upper", "", [](const Value& self, const Arguments&) { return satisfies(self, "isupper"); }},
    {"sameas", "other", is_same},
    {"in", "seq", compares<Operator::in>},
    {"equalto", "other", compares<Operator::equal>},
    {"eq", "other", compares<Operator::equal>},
    {"==", "other", compares<Operator::equal>},
    {"ne", "other", compares<Operator::not_equal>},
    {"!=", "other", compares<Operator::not_equal>},
    {"lessthan", "other", compares<Operator::less>},
    {"lt", "other", compares<Operator::less>},
    {"<", "other", compares<Operator::less>},
    {"le", "other", compares<Operator::less_equal>},
    {"<=", "other", compares<Operator::less_equal>},
    {"greaterthan", "other", compares<Operator::greater>},
    {"gt", "other", compares<Operator::greater>},
    {">", "other", compares<Operator::greater>},
    {"ge", "other", compares<Operator::greater_equal>},
    {">=", "other", compares<Operator::greater_equal>},
};

}  // namespace

const Builtin* find_test(std::string_view name) { return find_builtin(kTests, name); }

}  // namespace wayra::jinja
