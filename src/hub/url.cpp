#include "hub/url.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/ascii.h"
#include "base/error.h"

namespace wayra::hub {
namespace {

constexpr size_t kNone = std::string_view::npos;

int default_port(bool secure) { return secure ? 443 : 80; }

bool is_alphanumeric_or(char byte, std::string_view others) {
  return std::isalnum(static_cast<unsigned char>(byte)) != 0 || others.find(byte) != kNone;
}

}  // namespace

Url Url::parse(std::string_view text, std::string_view source) {
  const size_t scheme_end = text.find("://");
  const std::string scheme = lower_case(text.substr(0, scheme_end));
  require(scheme_end != kNone && (scheme == "http" || scheme == "https"), "{} must start with https:// or http://",
          source);
  text = text.substr(0, text.find('#')).substr(scheme_end + 3);
  std::string_view authority = text.substr(0, text.find_first_of("/?"));

  Url url{.secure = scheme == "https", .target = std::string(text.substr(authority.size()))};
  if (!url.target.starts_with('/')) url.target.insert(0, 1, '/');
  if (const size_t at = authority.rfind('@'); at != kNone) {
    url.credentials = authority.substr(0, at);
    authority.remove_prefix(at + 1);
  }
  url.port = default_port(url.secure);
  if (const size_t colon = authority.rfind(':'); colon != kNone && !authority.ends_with(']')) {
    const char* end = authority.data() + authority.size();
    const auto [stop, error] = std::from_chars(authority.data() + colon + 1, end, url.port);
    require(error == std::errc() && stop == end && url.port > 0 && url.port < 65536, "{} has an invalid port", source);
    authority = authority.substr(0, colon);
  }
  const bool bracketed = authority.starts_with('[') && authority.ends_with(']');
  url.host = lower_case(bracketed ? authority.substr(1, authority.size() - 2) : authority);
  const auto suits_host = [&](char byte) { return is_alphanumeric_or(byte, bracketed ? ":" : ".-_"); };
  require(!url.host.empty() && std::ranges::all_of(url.host, suits_host), "{} has an invalid host name", source);
  require(std::ranges::all_of(url.target, [](unsigned char byte) { return byte > ' '; }),
          "{} holds a space or a control character", source);
  return url;
}

Url Url::resolve(std::string_view reference) const {
  const std::string source = fmt::format("a link from {}", host);
  const size_t colon = reference.find(':');
  if (colon < reference.find_first_of("/?#")) return parse(reference, source);
  if (reference.starts_with("//")) return parse(fmt::format("{}:{}", secure ? "https" : "http", reference), source);
  std::string base = reference.starts_with('/') ? "" : target.substr(0, target.find('?'));
  if (!reference.starts_with('?')) base.erase(base.rfind('/') + 1);
  return parse(fmt::format("{}{}{}", origin(), base, reference), source);
}

std::string Url::origin() const {
  return fmt::format("{}://{}{}", secure ? "https" : "http", host.find(':') == kNone ? host : '[' + host + ']',
                     port == default_port(secure) ? "" : fmt::format(":{}", port));
}

std::string encode_path(std::string_view path) {
  std::string encoded;
  for (const char byte : path) {
    encoded += is_alphanumeric_or(byte, "/.-_~") ? std::string(1, byte)
                                                 : fmt::format("%{:02X}", static_cast<unsigned char>(byte));
  }
  return encoded;
}

}  // namespace wayra::hub
