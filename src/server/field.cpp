#include "server/field.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/printable.h"

namespace wayra::server {

bool Field::is_empty() const { return !*this || (is_text() ? text().empty() : value_->empty()); }

Field Field::member(const Json* value, std::string_view key) const {
  return {value, path_ + (path_.empty() ? "" : ".") + printable(key)};
}

Field Field::operator[](std::string_view key) const {
  if (!*this) return member(nullptr, key);
  const auto found = object().find(key);
  return member(found == value_->end() ? nullptr : &*found, key);
}

Field Field::first_of(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (Field field = (*this)[key]) return field;
  }
  return (*this)[*keys.begin()];
}

std::vector<Field> Field::items() const {
  std::vector<Field> items;
  if (!*this) return items;
  expect(is_array(), "an array");
  items.reserve(value_->size());
  for (const Json& item : *value_) items.push_back({&item, fmt::format("{}[{}]", path_, items.size())});
  return items;
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  std::vector<std::pair<std::string, Field>> members;
  if (!*this) return members;
  for (const auto& [key, value] : object().get_ref<const Json::object_t&>()) {
    members.emplace_back(key, member(&value, key));
  }
  return members;
}

const Field& Field::required() const {
  if (!*this) refuse("is required");
  return *this;
}

const Json& Field::object() const {
  expect(is_object(), "an object");
  return *value_;
}

const std::string& Field::text() const {
  expect(is_text(), "a string");
  return value_->get_ref<const std::string&>();
}

const std::string& Field::one_of(std::initializer_list<std::string_view> choices) const {
  if (std::ranges::count(choices, text()) == 0) {
    refuse(
        fmt::format("must be '{}', not '{}'", fmt::join(choices.begin(), choices.end(), "' or '"), printable(text())));
  }
  return text();
}

bool Field::flag_or(bool fallback) const {
  if (!*this) return fallback;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

int Field::integer(int lowest, int highest) const {
  expect(is_number(), "an integer");
  const auto value = value_->get<double>();
  if (value < lowest || value > highest || value != std::floor(value)) {
    refuse(fmt::format("must be an integer from {} to {}, not {}", lowest, highest, value));
  }
  return static_cast<int>(value);
}

uint64_t Field::bits() const {
  expect(*this && value_->is_number_integer(), "an integer of at most 64 bits");
  return value_->get<uint64_t>();
}

float Field::number(float lowest, float highest) const {
  expect(is_number(), "a number");
  const auto value = value_->get<double>();
  if (value < lowest || value > highest) refuse(fmt::format("must be from {} to {}, not {}", lowest, highest, value));
  return static_cast<float>(value);
}

void Field::refuse(std::string_view fault) const {
  const std::string name = path_.empty() ? "the body" : "'" + path_ + "'";
  throw ApiError(Status::bad_request, fmt::format("{} {}", name, fault), path_);
}

void Field::expect(bool holds, std::string_view kind) const {
  if (holds) return;
  const char* article = is_array() || is_object() ? "an" : "a";
  refuse(fmt::format("must be {}, not {} {}", kind, article, json().type_name()));
}

}  // namespace wayra::server
