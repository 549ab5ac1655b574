#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/json.h"

namespace wayra::server {

// A place in a request's body, which must outlive it. Null counts as absent. Reading a value that is absent, of another
// type or out of range throws an ApiError that names the place.
class Field {
 public:
  static constexpr int kMaxInt = std::numeric_limits<int>::max();

  Field() = default;
  explicit Field(const Json& body) : value_(&body) {}

  explicit operator bool() const { return value_ != nullptr && !value_->is_null(); }
  bool is_text() const { return *this && value_->is_string(); }
  bool is_number() const { return *this && value_->is_number(); }
  bool is_array() const { return *this && value_->is_array(); }
  bool is_object() const { return *this && value_->is_object(); }
  bool is(const Json& value) const { return *this && *value_ == value; }
  bool is_empty() const;  // absent, "", [] or {}

  // An absent field has no members or items.
  Field operator[](std::string_view key) const;
  Field first_of(std::initializer_list<std::string_view> keys) const;  // that is present
  std::vector<Field> items() const;
  std::vector<std::pair<std::string, Field>> members() const;

  const Field& required() const;
  const Json& json() const { return *required().value_; }
  const Json& object() const;
  const std::string& text() const;
  std::string text_or(std::string_view fallback) const { return *this ? text() : std::string(fallback); }
  const std::string& one_of(std::initializer_list<std::string_view> choices) const;
  bool flag_or(bool fallback) const;
  int integer(int lowest, int highest = kMaxInt) const;
  uint64_t bits() const;  // of any 64-bit integer
  float number(float lowest = std::numeric_limits<float>::lowest(),
               float highest = std::numeric_limits<float>::max()) const;

  // `fault` follows the field's name: "must be ...".
  [[noreturn]] void refuse(std::string_view fault) const;
  [[noreturn]] void refuse_as_missing_feature() const { refuse("is not implemented; leave it out"); }

 private:
  Field(const Json* value, std::string path) : value_(value), path_(std::move(path)) {}

  Field member(const Json* value, std::string_view key) const;
  void expect(bool holds, std::string_view kind) const;

  const Json* value_ = nullptr;
  std::string path_;
};

}  // namespace wayra::server
