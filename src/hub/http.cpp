#include "hub/http.h"

#include <httplib.h>

#include <csignal>
#include <exception>

#include "base/ascii.h"
#include "hub/environment.h"

namespace wayra::hub {
namespace {

constexpr int kMaxRedirects = 10;
constexpr std::chrono::seconds kConnectTimeout{10};

// Writing to a connection that the server has closed must be an error, not the end of the process.
class IgnoredSigpipe {
 public:
  IgnoredSigpipe() {
    struct sigaction ignore{};
    ignore.sa_handler = SIG_IGN;
    sigaction(SIGPIPE, &ignore, &previous_);
  }
  ~IgnoredSigpipe() { sigaction(SIGPIPE, &previous_, nullptr); }
  IgnoredSigpipe(const IgnoredSigpipe&) = delete;
  IgnoredSigpipe& operator=(const IgnoredSigpipe&) = delete;

 private:
  struct sigaction previous_{};
};

void use_proxy(httplib::Client& client, const Url& proxy, bool tunnelled) {
  client.set_proxy(proxy.host, proxy.port);
  const size_t colon = proxy.credentials.find(':');
  if (colon == std::string::npos) return;
  client.set_proxy_basic_auth(httplib::decode_path_component(proxy.credentials.substr(0, colon)),
                              httplib::decode_path_component(proxy.credentials.substr(colon + 1)));
  if (!tunnelled) return;
  // httplib would repeat the proxy's password inside the tunnel, to the server. Only our GET asks for `identity`.
  client.set_header_writer([](httplib::Stream& stream, httplib::Headers& headers) {
    const auto encoding = headers.find("Accept-Encoding");
    if (encoding != headers.end() && encoding->second == "identity") headers.erase("Proxy-Authorization");
    return httplib::detail::write_headers(stream, headers);
  });
}

httplib::Headers headers_for(const Request& request, const Url& url) {
  httplib::Headers headers = {{"User-Agent", "wayra"}, {"Accept-Encoding", "identity"}};
  if (!request.token.empty() && url.origin() == request.token_origin) {
    headers.emplace("Authorization", "Bearer " + request.token);
  }
  if (request.first_byte > 0) headers.emplace("Range", fmt::format("bytes={}-", request.first_byte));
  return headers;
}

[[noreturn]] void fail_to_reach(const Url& url, const std::optional<Url>& proxy, httplib::Error error) {
  const std::string route = url.origin() + (proxy ? " through the proxy " + proxy->origin() : "");
  require(error != httplib::Error::SSLServerVerification && error != httplib::Error::SSLLoadingCerts,
          "cannot verify the certificate of {}; if your network has its own authority, name its certificate in "
          "SSL_CERT_FILE",
          route);
  require(error != httplib::Error::SSLServerHostnameVerification, "the certificate of {} is for another host", route);
  const std::string cause = error == httplib::Error::Read ? "the reply broke off or timed out" : to_string(error);
  throw NetworkError(fmt::format("the connection to {} failed: {}", route, cause));
}

Reply get_once(const Request& request, const Url& url) {
  httplib::Client client(url.origin());
  client.set_connection_timeout(std::min(kConnectTimeout, request.patience));
  client.set_read_timeout(request.patience);
  client.set_path_encode(false);
  if (url.secure) client.set_ca_cert_path(certificate_file());
  const std::optional<Url> proxy = proxy_for(url);
  if (proxy) use_proxy(client, *proxy, url.secure);

  Reply reply{.url = url};
  std::exception_ptr failure;  // must not unwind through httplib
  const auto guarded = [&](const auto& callback, const auto& argument) {
    try {
      if (callback) callback(argument);
    } catch (...) {
      failure = std::current_exception();
    }
    return !failure;
  };
  const httplib::Result result = client.Get(
      url.target, headers_for(request, url),
      [&](const httplib::Response& response) {
        reply.status = response.status;
        for (const auto& [name, value] : response.headers) reply.headers[lower_case(name)] = value;
        return reply.succeeded() && guarded(request.on_headers, reply);
      },
      [&](const char* data, size_t size) { return guarded(request.on_body, std::string_view(data, size)); });
  if (failure) std::rethrow_exception(failure);
  if (result) {
    reply.status = result->status;  // a proxy's refusal does not pass through the handler
  } else if (reply.status == 0 || reply.succeeded()) {
    fail_to_reach(url, proxy, result.error());
  }
  return reply;
}

}  // namespace

std::string Reply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

Reply get(const Request& request) {
  const IgnoredSigpipe ignored;
  Url url = request.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Reply reply = get_once(request, url);
    if (reply.status / 100 != 3 || reply.header("location").empty()) return reply;
    url = url.resolve(reply.header("location"));
    require(url.secure || !reply.url.secure, "{} redirects to {}, which is not encrypted", reply.url.host,
            url.origin());
  }
  fail("{} redirects more than {} times", request.url.host, kMaxRedirects);
}

}  // namespace wayra::hub
