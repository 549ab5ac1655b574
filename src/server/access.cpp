#include "server/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>

#include "base/ascii.h"
#include "base/printable.h"

namespace wayra::server {
namespace {

bool is_listed(const std::vector<std::string>& allowed, std::string_view name) {
  return std::ranges::any_of(allowed,
                             [&](const std::string& item) { return item == "*" || equal_ignoring_case(item, name); });
}

// "example.com:80" and "[::1]:80" give "example.com" and "::1".
std::string without_port(const std::string& host) {
  return host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
}

bool is_address(const std::string& name) {
  in6_addr address{};
  return inet_pton(AF_INET, name.c_str(), &address) == 1 || inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

// Digests are compared, so the time tells nothing of a key's length either.
bool same_secret(std::string_view a, std::string_view b) {
  const auto digest = [](std::string_view text) {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
    SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data());
    return bytes;
  };
  return CRYPTO_memcmp(digest(a).data(), digest(b).data(), SHA256_DIGEST_LENGTH) == 0;
}

}  // namespace

HttpHeaders Access::check_site(const HttpRequest& request) const {
  const std::string name = without_port(request.host);
  // A browser always sends a Host.
  if (!request.host.empty() && !is_address(name) && !equal_ignoring_case(name, "localhost") &&
      !is_listed(hosts, name)) {
    throw ApiError(Status::forbidden,
                   fmt::format("the Host '{}' is not allowed; name it in --allowed-hosts", printable(name)));
  }
  const std::string& origin = request.origin;
  if (origin.empty() || equal_ignoring_case(origin, "http://" + request.host) ||
      equal_ignoring_case(origin, "https://" + request.host)) {
    return {};
  }
  if (!is_listed(origins, origin)) {
    throw ApiError(Status::forbidden,
                   fmt::format("the Origin '{}' is not allowed; name it in --cors-origins", printable(origin)));
  }
  HttpHeaders headers = {{"Access-Control-Allow-Origin", origin}, {"Vary", "Origin"}};
  if (request.method == "OPTIONS") {
    headers.emplace_back("Access-Control-Allow-Methods", "GET, POST");
    headers.emplace_back("Access-Control-Allow-Headers", request.wanted_headers);
  }
  return headers;
}

void Access::check_key(const HttpRequest& request) const {
  constexpr std::string_view kScheme = "Bearer ";
  std::string_view token = request.authorization;
  if (equal_ignoring_case(token.substr(0, kScheme.size()), kScheme)) token.remove_prefix(kScheme.size());
  int matches = 0;
  for (const std::string& key : keys) matches += same_secret(key, token) + same_secret(key, request.api_key);
  if (keys.empty() || matches > 0) return;
  throw ApiError(Status::unauthorized, "the API key is wrong or missing; send it as 'Authorization: Bearer KEY'");
}

}  // namespace wayra::server
