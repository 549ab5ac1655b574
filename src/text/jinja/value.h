#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/text.h"

namespace wayra::jinja {

class Dict;
class List;
struct Callable;
struct Loop;
struct Node;
struct Scope;

// Wide enough for every integer of JSON input, signed or not.
using Integer = __int128;

struct Undefined {
  std::string_view name;  // what was looked up, for messages; it lives in the template
};
struct None {};

// In the order of Value's alternatives.
enum class Kind : uint8_t { undefined, none, boolean, integer, real, string, list, dict, name_space, loop, callable };

// Immutable and cheap to copy. Only a namespace can change, and the evaluator owns those, so values form no cycles.
class Value {
 public:
  Value();
  Value(Undefined undefined);
  Value(None none);
  template <std::same_as<bool> Bool>  // and not a pointer, which would convert to one
  Value(Bool boolean) : data_(std::in_place_type<bool>, boolean) {}
  Value(Integer integer);
  Value(int64_t integer);
  Value(size_t integer);
  Value(double real);
  Value(Text text);
  Value(List list);
  Value(Dict dict);
  Value(Callable callable);
  Value(std::shared_ptr<const Loop> loop);
  explicit Value(Dict* name_space);

  // Out of line: inlined, they would be most of the interpreter's code.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  bool is(Kind wanted) const { return kind() == wanted; }
  bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_whole() || is(Kind::real); }
  bool truthy() const;
  std::string_view type_name() const;
  // How many containers deep it is.
  int depth() const;

  // Each throws unless the value is of that kind. A bool is an integer, and an integer a real.
  Integer integer() const;
  int64_t index() const;  // clamped, well clear of overflow
  double real() const;
  const Text& text() const;
  const List& list() const;
  const Dict& dict() const;
  Dict& name_space() const;
  const Loop& loop() const;
  const Callable& callable() const;

  void require_defined() const;
  [[noreturn]] void fail_expected(std::string_view wanted) const;

  // The origin that the text of a number, a bool or None has when printed.
  Origin origin() const { return origin_; }
  Value with_origin(Origin origin) const;

 private:
  template <class T>
  const T& get(std::string_view wanted) const;

  std::variant<Undefined, None, bool, Integer, double, Text, std::shared_ptr<const List>, std::shared_ptr<const Dict>,
               Dict*, std::shared_ptr<const Loop>, std::shared_ptr<const Callable>>
      data_;
  Origin origin_ = Origin::trusted;
};

// Python's ==.
bool equal(const Value& left, const Value& right);

// Any of Python's sequences, as a strided window on shared items, so that slices and ranges take constant time.
class List {
 public:
  enum class Type : uint8_t {
    list,
    tuple,
    range,
    view,       // of a dict: no subscripts
    generator,  // what most filters return: always true, with no length and no subscripts
  };

  explicit List(std::vector<Value> items = {}, Type type = Type::list);
  explicit List(const std::vector<Text>& texts);
  static List range(int64_t start, int64_t step, size_t size);

  Type type() const { return type_; }
  bool subscriptable() const { return type_ != Type::view && type_ != Type::generator; }
  size_t size() const { return size_; }
  int depth() const { return storage_ ? storage_->depth : 1; }
  Value operator[](size_t index) const;
  std::vector<Value> items() const;

  List as(Type type) const;
  List slice(int64_t start, int64_t step, size_t size) const;
  // Like Text, extends the shared items in place where it can.
  List followed_by(const List& other) const;

 private:
  struct Storage {
    std::vector<Value> items;
    int depth = 1;
  };

  std::shared_ptr<Storage> storage_;  // a range has none: its positions are its items
  int64_t start_ = 0;
  int64_t step_ = 1;
  size_t size_ = 0;
  Type type_ = Type::list;
};

// Keeps the order of insertion.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  const std::vector<Entry>& entries() const { return entries_; }
  size_t size() const { return entries_.size(); }
  int depth() const { return depth_; }
  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const;
  void set(const Value& key, Value value);

 private:
  template <class Key>
  size_t position(const Key& key) const;

  std::vector<Entry> entries_;
  std::unordered_multimap<size_t, size_t> positions_;  // by hash; empty while the dict is small
  int depth_ = 1;
};

// The `loop` of a `for`.
struct Loop {
  List items;
  size_t index = 0;
};

// A macro, or else a global function, or a method if there is a `self`.
struct Callable {
  std::string_view name;
  Value self;
  const Node* macro = nullptr;
  std::weak_ptr<Scope> scope;  // where the macro was defined
};

}  // namespace wayra::jinja
