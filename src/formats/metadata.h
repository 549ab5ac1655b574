#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace wayra {

// The key-value pairs of a GGUF file, in their order and with their stored types, so a rewrite loses nothing.
class Metadata {
 public:
  template <class... Scalars>
  using ScalarOrArray = std::variant<Scalars..., std::vector<Scalars>...>;
  using Value = ScalarOrArray<uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, float, bool, std::string, uint64_t,
                              int64_t, double>;

  void set(std::string key, Value value);  // replaces the key's value if it has one
  void erase(std::string_view key);
  const Value* find(std::string_view key) const;
  const std::vector<std::pair<std::string, Value>>& entries() const { return entries_; }

  // Each gives nothing for a missing key, and throws an Error that names the key for a value of another kind.
  // Integers of every width count as one kind, and as numbers.
  std::optional<int64_t> integer(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;
  std::optional<bool> boolean(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;
  std::optional<std::vector<int64_t>> integers(std::string_view key) const;
  const std::vector<float>* floats(std::string_view key) const;
  const std::vector<std::string>* texts(std::string_view key) const;

 private:
  std::vector<std::pair<std::string, Value>> entries_;
  std::map<std::string, size_t, std::less<>> positions_;  // in `entries_`
};

template <class T>
inline constexpr bool kIsArray = false;
template <class T>
inline constexpr bool kIsArray<std::vector<T>> = true;

// As GGUF's documentation spells it: "uint32", "string[]".
std::string type_name(const Metadata::Value& value);

}  // namespace wayra
