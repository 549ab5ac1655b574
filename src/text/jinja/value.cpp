#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/keyed_hash.h"
#include "text/jinja/limits.h"

namespace wayra::jinja {
namespace {

constexpr size_t kMaxUnindexedEntries = 8;

template <class T>
std::shared_ptr<const T> share(T object) {
  check_depth(object.depth(), kMaxNesting);  // destructors and comparisons recurse this deep
  Budget::spend_memory(sizeof(T));
  return std::make_shared<const T>(std::move(object));
}

bool matches(const Value& value, std::string_view key) {
  if (!value.is(Kind::string) || value.text().size() != key.size()) return false;
  Budget::spend_scan(key.size());
  return value.text().view() == key;
}

bool matches(const Value& value, const Value& key) { return equal(value, key); }

size_t hash(std::string_view key) {
  Budget::spend_scan(key.size());
  return keyed_hash(key);
}

size_t hash(const Value& key) {
  if (key.is(Kind::string)) return hash(key.text().view());
  return key.is_number() ? keyed_hash(std::hash<double>{}(key.real())) : 0;
}

void require_hashable(const Value& key) {
  const bool mutable_list = key.is(Kind::list) && key.list().type() == List::Type::list;
  require(!mutable_list && !key.is(Kind::dict), "a {} cannot be a key", key.type_name());
}

bool equal_lists(const List& left, const List& right) {
  if (left.type() != right.type() || left.size() != right.size()) return false;
  for (size_t i = 0; i < left.size(); ++i) {
    if (!equal(left[i], right[i])) return false;
  }
  return true;
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.size() == right.size() && std::ranges::all_of(left.entries(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

}  // namespace

Value::Value() = default;
Value::Value(Undefined undefined) : data_(undefined) {}
Value::Value(None none) : data_(none) {}
Value::Value(Integer integer) : data_(std::in_place_type<Integer>, integer) {}
Value::Value(int64_t integer) : Value(Integer{integer}) {}
Value::Value(size_t integer) : Value(Integer{integer}) {}
Value::Value(double real) : data_(std::in_place_type<double>, real) {}
Value::Value(Text text) : data_(std::move(text)) {}
Value::Value(List list) : data_(share(std::move(list))) {}
Value::Value(Dict dict) : data_(share(std::move(dict))) {}
Value::Value(std::shared_ptr<const Loop> loop) : data_(std::move(loop)) {}
Value::Value(Dict* name_space) : data_(name_space) {}
Value::Value(Callable callable) : data_(std::make_shared<const Callable>(std::move(callable))) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

bool Value::truthy() const {
  switch (kind()) {
    case Kind::undefined:
    case Kind::none:
      return false;
    case Kind::boolean:
    case Kind::integer:
      return integer() != 0;
    case Kind::real:
      return real() != 0;
    case Kind::string:
      return !text().empty();
    case Kind::list:
      return list().size() > 0 || list().type() == List::Type::generator;
    case Kind::dict:
      return dict().size() > 0;
    default:
      return true;
  }
}

std::string_view Value::type_name() const {
  constexpr std::array kKinds = {"undefined", "None", "bool",      "int",  "float",   "string",
                                 "list",      "dict", "namespace", "loop", "function"};
  constexpr std::array kLists = {"list", "tuple", "range", "dict view", "generator"};
  return is(Kind::list) ? kLists.at(static_cast<size_t>(list().type())) : kKinds.at(data_.index());
}

int Value::depth() const {
  if (is(Kind::list)) return list().depth();
  if (is(Kind::dict)) return dict().depth();
  if (is(Kind::loop)) return loop().items.depth() + 1;
  return is(Kind::callable) ? callable().self.depth() + 1 : 0;
}

template <class T>
const T& Value::get(std::string_view wanted) const {
  const T* content = std::get_if<T>(&data_);
  if (content == nullptr) fail_expected(wanted);
  return *content;
}

Integer Value::integer() const { return is(Kind::boolean) ? Integer{std::get<bool>(data_)} : get<Integer>("an int"); }

int64_t Value::index() const {
  constexpr Integer kLargest = Integer{1} << 61;
  return static_cast<int64_t>(std::clamp(integer(), -kLargest, kLargest));
}

double Value::real() const { return is_whole() ? static_cast<double>(integer()) : get<double>("a number"); }
const Text& Value::text() const { return get<Text>("a string"); }
const List& Value::list() const { return *get<std::shared_ptr<const List>>("a list"); }
const Dict& Value::dict() const { return *get<std::shared_ptr<const Dict>>("a dict"); }
Dict& Value::name_space() const { return *get<Dict*>("a namespace"); }
const Loop& Value::loop() const { return *get<std::shared_ptr<const Loop>>("a loop"); }
const Callable& Value::callable() const { return *get<std::shared_ptr<const Callable>>("a function"); }

void Value::require_defined() const {
  if (const auto* undefined = std::get_if<Undefined>(&data_)) {
    require(!undefined->name.empty(), "a value is undefined");
    fail("'{}' is undefined", undefined->name);
  }
}

void Value::fail_expected(std::string_view wanted) const {
  require_defined();
  fail("expected {}, not {}", wanted, type_name());
}

Value Value::with_origin(Origin origin) const {
  Value copy = *this;
  copy.origin_ = origin;
  return copy;
}

bool equal(const Value& left, const Value& right) {
  Budget::spend_steps(1);
  if (left.is_whole() && right.is_whole()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.real() == right.real();
  if (left.kind() != right.kind()) return false;
  switch (left.kind()) {
    case Kind::string:
      return matches(left, right.text().view());
    case Kind::list:
      return equal_lists(left.list(), right.list());
    case Kind::dict:
      return equal_dicts(left.dict(), right.dict());
    case Kind::name_space:
      return &left.name_space() == &right.name_space();
    case Kind::loop:
      return &left.loop() == &right.loop();
    case Kind::callable:
      return &left.callable() == &right.callable();
    default:
      return true;
  }
}

List::List(std::vector<Value> items, Type type)
    : storage_(std::make_shared<Storage>()), size_(items.size()), type_(type) {
  Budget::spend_memory(sizeof(Storage) + size_ * sizeof(Value));
  for (const Value& item : items) storage_->depth = std::max(storage_->depth, item.depth() + 1);
  storage_->items = std::move(items);
}

List::List(const std::vector<Text>& texts) : List(std::vector<Value>(texts.begin(), texts.end())) {}

List List::range(int64_t start, int64_t step, size_t size) {
  List numbers({}, Type::range);
  numbers.storage_.reset();
  return numbers.slice(start, step, size);
}

Value List::operator[](size_t index) const {
  const int64_t position = start_ + static_cast<int64_t>(index) * step_;
  return storage_ ? storage_->items[position] : Value(position);
}

std::vector<Value> List::items() const {
  Budget::spend_steps(size_);
  std::vector<Value> items;
  items.reserve(size_);
  for (size_t i = 0; i < size_; ++i) items.push_back((*this)[i]);
  return items;
}

List List::as(Type type) const {
  List copy = *this;
  copy.type_ = type;
  return copy;
}

List List::slice(int64_t start, int64_t step, size_t size) const {
  // With fewer than two items, `start` or `step` may lie far outside the list.
  List part = *this;
  part.start_ = size > 0 ? start_ + start * step_ : 0;
  part.step_ = size > 1 ? step_ * step : 1;
  part.size_ = size;
  return part;
}

List List::followed_by(const List& other) const {
  const std::vector<Value> more = other.items();
  // Items less deep than the storage cannot refer to it, so adding them makes no cycle.
  const bool in_place = storage_ && step_ == 1 && start_ + size_ == storage_->items.size() && other.depth() <= depth();
  List joined = in_place ? *this : List(items(), type_);
  Budget::spend_memory(more.size() * sizeof(Value));
  joined.storage_->items.insert(joined.storage_->items.end(), more.begin(), more.end());
  joined.storage_->depth = std::max(joined.depth(), other.depth());
  joined.size_ += more.size();
  return joined;
}

template <class Key>
size_t Dict::position(const Key& key) const {
  if (positions_.empty()) {
    size_t at = 0;
    while (at < size() && !matches(entries_[at].first, key)) ++at;
    return at;
  }
  for (auto [candidate, end] = positions_.equal_range(hash(key)); candidate != end; ++candidate) {
    if (matches(entries_[candidate->second].first, key)) return candidate->second;
  }
  return size();
}

const Value* Dict::find(const Value& key) const {
  if (key.is(Kind::string)) return find(key.text().view());
  require_hashable(key);
  const size_t at = position(key);
  return at < size() ? &entries_[at].second : nullptr;
}

const Value* Dict::find(std::string_view key) const {
  const size_t at = position(key);
  return at < size() ? &entries_[at].second : nullptr;
}

void Dict::set(const Value& key, Value value) {
  require_hashable(key);
  depth_ = std::max({depth_, key.depth() + 1, value.depth() + 1});
  if (const size_t at = position(key); at < size()) {
    entries_[at].second = std::move(value);
    return;
  }
  Budget::spend_memory(2 * sizeof(Entry));
  entries_.emplace_back(key, std::move(value));
  if (size() <= kMaxUnindexedEntries) return;
  for (size_t at = positions_.size(); at < size(); ++at) positions_.emplace(hash(entries_[at].first), at);
}

}  // namespace wayra::jinja
