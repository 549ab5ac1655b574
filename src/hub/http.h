#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/error.h"
#include "hub/url.h"

namespace wayra::hub {

// The server was not reached, or broke off. Trying again may help.
class NetworkError : public Error {
 public:
  using Error::Error;
};

struct Reply {
  Url url;  // after redirects
  int status = 0;
  std::map<std::string, std::string> headers;  // names are in lower case

  bool succeeded() const { return status == 200 || status == 206; }
  // Empty if there is none.
  std::string header(const std::string& name) const;
};

struct Request {
  Url url;
  std::string token;  // sent only to `token_origin`, wherever redirects lead
  std::string token_origin;
  uint64_t first_byte = 0;
  std::chrono::seconds patience;  // how long the server may stay silent
  // These are called only for a reply that succeeded. They may throw.
  std::function<void(const Reply&)> on_headers;
  std::function<void(std::string_view)> on_body;
};

// Follows redirects, through the user's proxy if there is one.
Reply get(const Request& request);

}  // namespace wayra::hub
