#include "server/http.h"

#include <httplib.h>
#include <sys/resource.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

namespace wayra::server {
namespace {

constexpr std::chrono::seconds kSilenceLimit{30};  // while reading, writing, or between requests
constexpr size_t kMaxRequestsPerConnection = 100000;
constexpr size_t kMaxRoutedPathBytes = 256;

// httplib's own pool can leave a connection of a burst waiting behind a stream.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> serve) override {
    const std::lock_guard lock(mutex_);
    if (threads_ == kMaxConnections) return false;
    try {
      std::thread([this, job = std::move(serve)] { run(job); }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    ++threads_;
    return true;
  }

  void shutdown() override {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [this] { return threads_ == 0; });
  }

 private:
  void run(const std::function<void()>& serve) {
    serve();
    const std::lock_guard lock(mutex_);
    --threads_;
    ended_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable ended_;
  int threads_ = 0;
};

// Reads one body, and counts it against the limit for all of them while it lives.
class BodyReader {
 public:
  explicit BodyReader(std::atomic<size_t>& held) : held_(held) {}
  BodyReader(const BodyReader&) = delete;
  BodyReader& operator=(const BodyReader&) = delete;
  ~BodyReader() { held_ -= bytes_; }

  std::string read(const httplib::Request& request, const httplib::ContentReader& content) {
    require(!request.is_multipart_form_data(), "the body must be JSON, not a multipart form");
    check_size(request.get_header_value_u64("Content-Length"));
    std::string body;
    bool has_room = true;
    const bool whole = content([&](const char* data, size_t size) {
      body.append(data, size);
      bytes_ += size;
      has_room = (held_ += size) <= kMaxHeldBodyBytes;
      return has_room && bytes_ <= kMaxBodyBytes;
    });
    check_size(bytes_);
    if (!has_room) throw ApiError(Status::too_many_requests, "too many large requests are in progress; try again");
    require(whole, "the body broke off, or is in an encoding that cannot be read");
    return body;
  }

 private:
  static void check_size(size_t bytes) {
    if (bytes <= kMaxBodyBytes) return;
    throw ApiError(Status::too_large, fmt::format("the body is larger than the limit of {} MiB", kMaxBodyBytes >> 20));
  }

  std::atomic<size_t>& held_;
  size_t bytes_ = 0;
};

HttpRequest import_request(const httplib::Request& request) {
  return {.method = request.method,
          .path = request.path,
          .host = request.get_header_value("Host"),
          .origin = request.get_header_value("Origin"),
          .authorization = request.get_header_value("Authorization"),
          .api_key = request.get_header_value("X-Api-Key"),
          .wanted_headers = request.get_header_value("Access-Control-Request-Headers"),
          .read_body = [] { return std::string(); },
          .client_left = request.is_connection_closed};
}

void export_response(HttpResponse from, httplib::Response& to) {
  to.status = static_cast<int>(from.status);
  for (const auto& [name, value] : from.headers) to.set_header(name, value);
  if (!from.stream) {
    if (!from.body.empty()) to.set_content(std::move(from.body), from.content_type);
    return;
  }
  to.set_chunked_content_provider(
      from.content_type, [stream = std::move(from.stream)](size_t, httplib::DataSink& sink) {
        try {
          // To httplib, an empty write is the end.
          stream([&](std::string_view text) { return text.empty() || sink.write(text.data(), text.size()); });
        } catch (const std::exception&) {
          return false;  // breaks the connection, so the client knows that the reply is not whole
        }
        sink.done();
        return true;
      });
}

// The usual soft limit of 1,024 is below the number of connections.
void allow_many_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

struct HttpServer::Parts {
  void route(Handler handle);
  void bind(const std::string& host, int wanted_port);

  Handler handler;
  std::atomic<size_t> held_bytes = 0;
  httplib::Server server;
  int socket = -1;
  int port = 0;
  std::thread listener;
};

void HttpServer::Parts::route(Handler handle) {
  using Outcome = httplib::Server::HandlerResponse;
  handler = std::move(handle);
  server.set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
    // Only a route can read a body. It is matched by std::regex, which recurses for each character.
    if (request.method == "POST" && request.path.size() <= kMaxRoutedPathBytes) return Outcome::Unhandled;
    export_response(handler(import_request(request)), response);
    return Outcome::Handled;
  });
  server.Post(".*", [this](const httplib::Request& request, httplib::Response& response,
                           const httplib::ContentReader& content) {
    BodyReader reader(held_bytes);
    HttpRequest imported = import_request(request);
    imported.read_body = [&] { return reader.read(request, content); };
    export_response(handler(imported), response);
  });
}

void HttpServer::Parts::bind(const std::string& host, int wanted_port) {
  // Not httplib's SO_REUSEPORT, with which a second server would silently take half the requests.
  server.set_socket_options([this](int descriptor) {
    const int on = 1;
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    socket = descriptor;
  });
  errno = 0;
  port = wanted_port == 0 ? server.bind_to_any_port(host) : wanted_port;
  const bool bound = wanted_port == 0 ? port > 0 : server.bind_to_port(host, port);
  // Listening again lengthens httplib's backlog of 5.
  if (bound && listen(socket, kMaxConnections) == 0) return;
  const std::string cause = errno == 0 ? "there is no such host" : std::generic_category().message(errno);
  fail("cannot listen on {} port {}: {}; choose another with --host and --port", host, wanted_port, cause);
}

HttpServer::HttpServer(const std::string& host, int port, Handler handler) : parts_(std::make_unique<Parts>()) {
  allow_many_descriptors();
  httplib::Server& server = parts_->server;
  server.new_task_queue = [] { return new ThreadPerConnection; };
  server.set_tcp_nodelay(true);
  server.set_read_timeout(kSilenceLimit).set_write_timeout(kSilenceLimit).set_keep_alive_timeout(kSilenceLimit);
  server.set_keep_alive_max_count(kMaxRequestsPerConnection);
  server.set_payload_max_length(2 * kMaxBodyBytes);  // so that our limit, which has a message, comes first
  parts_->route(std::move(handler));
  parts_->bind(host, port);
  parts_->listener = std::thread([&server] { server.listen_after_bind(); });
  server.wait_until_ready();
}

HttpServer::~HttpServer() { stop(); }

int HttpServer::port() const { return parts_->port; }

void HttpServer::stop() {
  if (!parts_->listener.joinable()) return;
  parts_->server.stop();
  parts_->listener.join();
}

}  // namespace wayra::server
