#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"

namespace wayra::server {

enum class Status : uint16_t {
  ok = 200,
  no_content = 204,
  bad_request = 400,
  unauthorized = 401,
  forbidden = 403,
  not_found = 404,
  wrong_method = 405,
  too_large = 413,
  too_many_requests = 429,
  failed = 500,
  not_implemented = 501,
  unavailable = 503,
};

// A refusal or a failure, before a dialect gives it a form.
class ApiError : public Error {
 public:
  struct Overflow {
    int64_t prompt_tokens, context;
  };

  ApiError(Status code, const std::string& message, std::string field_at_fault = "")
      : Error(message), status(code), field(std::move(field_at_fault)) {}

  // The exception that is being handled. A plain Error is the request's fault.
  static ApiError current();

  // As llama.cpp names it.
  const char* type() const;

  Status status;
  std::string field;
  std::optional<Overflow> overflow;
};

}  // namespace wayra::server
