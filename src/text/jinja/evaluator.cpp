#include "text/jinja/evaluator.h"

#include <utility>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/printing.h"

namespace wayra::jinja {

// The variables of the template, of one pass of a loop, or of one call of a macro.
struct Scope {
  std::shared_ptr<Scope> parent;
  std::vector<std::pair<std::string_view, Value>> variables;

  Value* find(std::string_view name) {
    Budget::spend_scan((variables.size() + 1) * name.size() / 2);
    for (auto& [known, value] : variables) {
      if (known == name) return &value;
    }
    return nullptr;
  }

  void set(std::string_view name, Value value) {
    if (Value* known = find(name)) {
      *known = std::move(value);
    } else {
      variables.emplace_back(name, std::move(value));
    }
  }
};

namespace {

enum class Flow : uint8_t { onward, leave_loop, next_pass };

// Makes a new scope current while it lives.
class InnerScope {
 public:
  InnerScope(std::shared_ptr<Scope>& current, std::shared_ptr<Scope> parent)
      : current_(current), outer_(std::exchange(current, std::make_shared<Scope>(Scope{std::move(parent)}))) {}
  explicit InnerScope(std::shared_ptr<Scope>& current) : InnerScope(current, current) {}
  ~InnerScope() { current_ = std::move(outer_); }
  InnerScope(const InnerScope&) = delete;
  InnerScope& operator=(const InnerScope&) = delete;

 private:
  std::shared_ptr<Scope>& current_;
  std::shared_ptr<Scope> outer_;
};

class Evaluator {
 public:
  Evaluator(const Dict& variables, const Clock& clock) : variables_(variables), functions_(clock) {}

  // Where evaluation stood when it threw.
  int line() const { return line_; }

  Text output_of(const Node& block) {
    const InnerScope inner(scope_);
    Text outer = std::exchange(output_, Text());
    execute(block);
    return std::exchange(output_, std::move(outer));
  }

 private:
  Flow execute(const Node& node) {
    const DepthGuard guard(depth_, kMaxRecursion);
    line_ = node.line;
    Budget::spend_steps(1);
    switch (node.syntax) {
      case Syntax::block:
        return run_block(node);
      case Syntax::scope: {
        const InnerScope inner(scope_);
        return execute(*node.children[0]);
      }
      case Syntax::print: {
        const Text text = to_text(child(node, 0));
        output_.append(text);
        return Flow::onward;
      }
      case Syntax::branch:
        return run_branch(node);
      case Syntax::loop:
        return run_loop(node);
      case Syntax::assign:
        assign(*node.children[0], child(node, 1));
        return Flow::onward;
      default:
        return node.syntax == Syntax::loop_break ? Flow::leave_loop : Flow::next_pass;
    }
  }

  Flow run_block(const Node& node) {
    for (const Node* statement : node.children) {
      if (const Flow flow = execute(*statement); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Flow run_branch(const Node& node) {
    size_t at = 0;
    for (; at + 1 < node.children.size(); at += 2) {
      if (child(node, at).truthy()) return execute(*node.children[at + 1]);
    }
    return at < node.children.size() ? execute(*node.children[at]) : Flow::onward;
  }

  List loop_items(const Node& node) {
    List items = iterate(child(node, 1));
    if (node.children[2] == nullptr) return items;
    const InnerScope inner(scope_);
    std::vector<Value> kept;
    for (const Value& item : items.items()) {
      assign(*node.children[0], item);
      if (child(node, 2).truthy()) kept.push_back(item);
    }
    return List(std::move(kept));
  }

  Flow run_loop(const Node& node) {
    const auto loop = std::make_shared<Loop>(Loop{loop_items(node)});
    if (loop->items.size() == 0) return node.children[4] != nullptr ? execute(*node.children[4]) : Flow::onward;
    const InnerScope inner(scope_);
    const Value loop_variable(loop);
    for (size_t index = 0; index < loop->items.size(); ++index) {
      loop->index = index;
      line_ = node.line;
      Budget::spend_steps(1);
      scope_->variables.clear();  // what one pass sets, the next does not see
      scope_->variables.emplace_back("loop", loop_variable);
      assign(*node.children[0], loop->items[index]);
      if (execute(*node.children[3]) == Flow::leave_loop) break;
    }
    return Flow::onward;
  }

  void assign(const Node& target, Value value) {
    if (target.syntax == Syntax::variable) {
      scope_->set(target.name, std::move(value));
    } else if (target.syntax == Syntax::attribute) {
      child(target, 0).name_space().set(target.value, std::move(value));
    } else {
      const List items = iterate(value);
      require(items.size() == target.children.size(), "cannot unpack {} values into {} names", items.size(),
              target.children.size());
      Budget::spend_steps(items.size());
      for (size_t i = 0; i < items.size(); ++i) assign(*target.children[i], items[i]);
    }
  }

  Value child(const Node& node, size_t index) { return evaluate(*node.children[index]); }
  Value child_or_none(const Node& node, size_t index) {
    return node.children[index] != nullptr ? child(node, index) : None{};
  }

  Value evaluate(const Node& node) {
    const DepthGuard guard(depth_, kMaxRecursion);
    const int outer_line = std::exchange(line_, node.line);
    Budget::spend_steps(1);
    Value value = compute(node);
    line_ = outer_line;
    return value;
  }

  Value compute(const Node& node) {
    switch (node.syntax) {
      case Syntax::variable:
        return look_up(node.name);
      case Syntax::list:
      case Syntax::tuple:
        return make_list(node);
      case Syntax::dict:
        return make_dict(node);
      case Syntax::attribute:
        return get_attribute(child(node, 0), node.name);
      case Syntax::item:
        return subscript(node);
      case Syntax::slice:
        return slice(node);
      case Syntax::call:
        return call(node);
      case Syntax::filter:
      case Syntax::test:
        return apply(node);
      case Syntax::binary:
      case Syntax::sign:
        return calculate(node);
      case Syntax::logical_not:
        return !child(node, 0).truthy();
      case Syntax::logical_and:
      case Syntax::logical_or:
      case Syntax::conditional:
        return choose(node);
      case Syntax::capture:
        return output_of(*node.children[0]);
      case Syntax::macro:
        return define_macro(node);
      default:
        return node.value;
    }
  }

  Value look_up(std::string_view name) {
    for (Scope* scope = scope_.get(); scope != nullptr; scope = scope->parent.get()) {
      if (const Value* value = scope->find(name)) return *value;
    }
    if (const Value* value = variables_.find(name)) return *value;
    return Functions::exists(name) ? Value(Callable{.name = name}) : Value(Undefined{name});
  }

  Value make_list(const Node& node) {
    std::vector<Value> items;
    items.reserve(node.children.size());
    for (const Node* item : node.children) items.push_back(evaluate(*item));
    return List(std::move(items), node.syntax == Syntax::list ? List::Type::list : List::Type::tuple);
  }

  Value make_dict(const Node& node) {
    Dict dict;
    for (size_t i = 0; i < node.children.size(); i += 2) {
      const Value key = child(node, i);
      dict.set(key, child(node, i + 1));
    }
    return dict;
  }

  Value subscript(const Node& node) {
    const Value object = child(node, 0);
    Value item = get_item(object, child(node, 1));
    const Node& key = *node.children[1];
    const bool nameable = key.syntax == Syntax::literal && key.value.is(Kind::string);
    return item.is(Kind::undefined) && nameable ? Undefined{key.value.text().view()} : std::move(item);
  }

  Value slice(const Node& node) {
    const Value parts[] = {child(node, 0), child_or_none(node, 1), child_or_none(node, 2), child_or_none(node, 3)};
    return get_slice(parts[0], parts[1], parts[2], parts[3]);
  }

  Value calculate(const Node& node) {
    const Value first = child(node, 0);
    if (node.syntax == Syntax::binary) return operate(node.op, first, child(node, 1));
    if (!first.is_number()) first.fail_expected("a number after a sign");
    return operate(Operator::multiply, first, node.value);
  }

  Value choose(const Node& node) {
    Value first = child(node, 0);
    if (node.syntax != Syntax::conditional) {
      return first.truthy() == (node.syntax == Syntax::logical_and) ? child(node, 1) : std::move(first);
    }
    const Node* chosen = node.children[first.truthy() ? 1 : 2];
    return chosen != nullptr ? evaluate(*chosen) : Value();
  }

  Arguments arguments_of(const Node& node) {
    Arguments arguments;
    for (const Node* argument : std::span(node.children).subspan(1)) {
      if (argument->syntax == Syntax::keyword) {
        arguments.named.set(argument->value, child(*argument, 0));
      } else if (argument->syntax == Syntax::spread) {
        const List spread = iterate(child(*argument, 0));
        Budget::spend_memory(spread.size() * sizeof(Value));
        for (const Value& item : spread.items()) arguments.positional.push_back(item);
      } else if (argument->syntax == Syntax::spread_by_name) {
        const Value source = child(*argument, 0);
        for (const auto& [key, value] : source.dict().entries()) arguments.named.set(key.text(), value);
      } else {
        arguments.positional.push_back(evaluate(*argument));
      }
    }
    return arguments;
  }

  Value apply(const Node& node) {
    const Value subject = child(node, 0);
    if (node.syntax == Syntax::test) return call_test(node.name, subject, arguments_of(node));
    return call_filter(node.name, subject, arguments_of(node));
  }

  Value call_method(const Value& self, std::string_view name, const Node& node) {
    if (const Builtin* method = find_method(self, name)) return method->call(self, arguments_of(node));
    const Value attribute = get_attribute(self, name);
    require(!attribute.is(Kind::undefined), "{} has no method '{}'{}", self.type_name(), name,
            self.is(Kind::list) || self.is(Kind::dict) ? " (a template cannot change a list or a dict)" : "");
    return invoke(attribute.callable(), node);
  }

  // Values are immutable, so `space.list.append(x)` and `space.list.pop(0)` put a new list in the namespace.
  std::optional<Value> change_list(const Node& node) {
    const Node& callee = *node.children[0];
    const Node& holder = *callee.children[0];
    if ((callee.name != "append" && callee.name != "pop") || holder.syntax != Syntax::attribute ||
        holder.children[0]->syntax != Syntax::variable || !child(holder, 0).is(Kind::name_space)) {
      return std::nullopt;
    }
    const Arguments arguments = arguments_of(node);
    const List list = evaluate(holder).list();
    const auto replace = [&](List changed) {
      child(holder, 0).name_space().set(Text::literal(holder.name), std::move(changed));
    };
    if (callee.name == "append") {
      replace(list.followed_by(List(std::vector{arguments[0]})));
      return None{};
    }
    const int64_t index = arguments.index_or(0, -1);
    require(list.size() > 0 && (index == 0 || index == -1), "pop takes the first or last item of a list that has one");
    replace(list.slice(index + 1, 1, list.size() - 1));
    return list[index == 0 ? 0 : list.size() - 1];
  }

  Value call(const Node& node) {
    const Node& callee = *node.children[0];
    if (const std::optional<Value> result = callee.syntax == Syntax::attribute ? change_list(node) : std::nullopt)
      return *result;
    if (callee.syntax == Syntax::attribute) return call_method(child(callee, 0), callee.name, node);
    return invoke(evaluate(callee).callable(), node);
  }

  Value invoke(const Callable& callable, const Node& node) {
    if (callable.macro != nullptr) return call_macro(callable, arguments_of(node));
    if (!callable.self.is(Kind::undefined)) return call_method(callable.self, callable.name, node);
    return functions_.call(callable.name, arguments_of(node));
  }

  Value define_macro(const Node& node) { return Callable{.name = node.name, .macro = &node, .scope = scope_}; }

  Value call_macro(const Callable& macro, const Arguments& arguments) {
    const std::shared_ptr<Scope> home = macro.scope.lock();
    require(home != nullptr, "the macro {} is called outside the block that defined it", macro.name);
    const InnerScope inner(scope_, home);
    bind_parameters(*macro.macro, arguments);
    return output_of(*macro.macro->children[0]);
  }

  void bind_parameters(const Node& macro, const Arguments& arguments) {
    const auto parameters = std::span(macro.children).subspan(1);
    Budget::spend_steps(4 + parameters.size());
    size_t used = 0;
    if (const Value* caller = arguments.named.find("caller")) {
      scope_->set("caller", *caller);
      ++used;
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Node& parameter = *parameters[i];
      const Value* given = i < arguments.positional.size() ? &arguments[i] : arguments.named.find(parameter.name);
      if (given != nullptr) {
        scope_->set(parameter.name, *given);
        ++used;
      } else {
        scope_->set(parameter.name, parameter.children[0] != nullptr ? child(parameter, 0) : Undefined{parameter.name});
      }
    }
    require(used >= arguments.positional.size() + arguments.named.size(),
            "the macro {} is given an argument that it does not take", macro.name);
  }

  const Dict& variables_;
  Functions functions_;
  std::shared_ptr<Scope> scope_;
  Text output_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Text render(const Template& parsed, const Dict& variables, const Clock& clock) {
  Evaluator evaluator(variables, clock);
  try {
    return evaluator.output_of(*parsed.root);
  } catch (const Error& error) {
    fail("line {}: {}", evaluator.line(), error.what());
  }
}

}  // namespace wayra::jinja
