#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/api_error.h"

namespace wayra::server {

inline constexpr size_t kMaxBodyBytes = size_t{32} << 20;
inline constexpr size_t kMaxHeldBodyBytes = size_t{512} << 20;  // of all requests together
inline constexpr int kMaxConnections = 4096;

struct HttpRequest {
  std::string method, path;
  std::string host, origin, authorization, api_key, wanted_headers;  // empty where the header is absent
  std::function<std::string()> read_body;                            // throws an ApiError past a limit
  std::function<bool()> client_left;
};

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

// Returns false if the client is gone.
using Send = std::function<bool(std::string_view)>;

struct HttpResponse {
  Status status = Status::ok;
  std::string content_type;
  std::string body;
  std::function<void(const Send&)> stream;  // if set, it writes the body
  HttpHeaders headers;
};

// Gives each connection a thread, since a reply holds its own for as long as it waits or streams.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  // Starts to serve. Port 0 is any free one. Throws an Error if it cannot listen.
  HttpServer(const std::string& host, int port, Handler handler);
  ~HttpServer();

  int port() const;

  // Takes no more connections, and waits for the replies in progress.
  void stop();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace wayra::server
