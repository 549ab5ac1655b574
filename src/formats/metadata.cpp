#include "formats/metadata.h"

#include <array>
#include <concepts>

#include "base/error.h"
#include "base/printable.h"

namespace wayra {
namespace {

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

[[noreturn]] void wrong_kind(std::string_view key, const Metadata::Value& value, std::string_view expected) {
  fail("metadata key {} has type {}, but should be {}", printable(key), type_name(value), expected);
}

template <class T>
const T* find_exactly(const Metadata& metadata, std::string_view key, std::string_view expected) {
  const Metadata::Value* value = metadata.find(key);
  if (value && !std::holds_alternative<T>(*value)) wrong_kind(key, *value, expected);
  return std::get_if<T>(value);
}

template <Integer T>
int64_t widen(std::string_view key, T value) {
  if (!std::in_range<int64_t>(value)) fail("metadata key {} holds {}, which is too large", printable(key), value);
  return static_cast<int64_t>(value);
}

}  // namespace

void Metadata::set(std::string key, Value value) {
  const auto [position, is_new] = positions_.try_emplace(key, entries_.size());
  if (is_new) {
    entries_.emplace_back(std::move(key), std::move(value));
  } else {
    entries_[position->second].second = std::move(value);
  }
}

void Metadata::erase(std::string_view key) {
  const auto found = positions_.find(key);
  if (found == positions_.end()) return;
  const size_t erased = found->second;
  positions_.erase(found);
  entries_.erase(entries_.begin() + static_cast<ptrdiff_t>(erased));
  for (auto& [name, position] : positions_) position -= position > erased;
}

const Metadata::Value* Metadata::find(std::string_view key) const {
  const auto found = positions_.find(key);
  return found == positions_.end() ? nullptr : &entries_[found->second].second;
}

std::optional<int64_t> Metadata::integer(std::string_view key) const {
  const Value* value = find(key);
  if (!value) return std::nullopt;
  const auto convert = [&]<class T>(const T& held) -> int64_t {
    if constexpr (Integer<T>) return widen(key, held);
    wrong_kind(key, *value, "an integer");
  };
  return std::visit(convert, *value);
}

std::optional<double> Metadata::number(std::string_view key) const {
  const Value* value = find(key);
  if (!value) return std::nullopt;
  const auto convert = [&]<class T>(const T& held) -> double {
    if constexpr (Integer<T> || std::floating_point<T>) return static_cast<double>(held);
    wrong_kind(key, *value, "a number");
  };
  return std::visit(convert, *value);
}

std::optional<bool> Metadata::boolean(std::string_view key) const {
  const auto* value = find_exactly<bool>(*this, key, "a bool");
  return value ? std::optional(*value) : std::nullopt;
}

std::optional<std::string> Metadata::text(std::string_view key) const {
  const auto* value = find_exactly<std::string>(*this, key, "a string");
  return value ? std::optional(*value) : std::nullopt;
}

std::optional<std::vector<int64_t>> Metadata::integers(std::string_view key) const {
  const Value* value = find(key);
  if (!value) return std::nullopt;
  const auto convert = [&]<class T>(const T& held) -> std::vector<int64_t> {
    if constexpr (requires { requires Integer<typename T::value_type> && kIsArray<T>; }) {
      std::vector<int64_t> wide(held.size());
      for (size_t i = 0; i < held.size(); ++i) wide[i] = widen(key, held[i]);
      return wide;
    }
    wrong_kind(key, *value, "an array of integers");
  };
  return std::visit(convert, *value);
}

const std::vector<float>* Metadata::floats(std::string_view key) const {
  return find_exactly<std::vector<float>>(*this, key, "an array of float32");
}

const std::vector<std::string>* Metadata::texts(std::string_view key) const {
  return find_exactly<std::vector<std::string>>(*this, key, "an array of strings");
}

std::string type_name(const Metadata::Value& value) {
  constexpr std::array kNames{"uint8",   "int8", "uint16", "int16",  "uint32", "int32",
                              "float32", "bool", "string", "uint64", "int64",  "float64"};
  static_assert(2 * kNames.size() == std::variant_size_v<Metadata::Value>);
  return std::string(kNames[value.index() % kNames.size()]) + (value.index() < kNames.size() ? "" : "[]");
}

}  // namespace wayra
