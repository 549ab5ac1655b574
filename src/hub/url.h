#pragma once

#include <string>
#include <string_view>

namespace wayra::hub {

struct Url {
  bool secure = false;
  std::string credentials;  // "user:password", still percent-encoded
  std::string host;         // in lower case; an IPv6 address has no brackets
  int port = 0;
  std::string target;  // the path and query, as they are sent

  // `source` names where the text came from in an error, which never quotes a URL: it may hold a secret.
  static Url parse(std::string_view text, std::string_view source);
  // What a Location or Link header in this URL's reply refers to.
  Url resolve(std::string_view reference) const;
  // Scheme, host and port.
  std::string origin() const;
};

// Percent-encodes all but the slashes.
std::string encode_path(std::string_view path);

}  // namespace wayra::hub
