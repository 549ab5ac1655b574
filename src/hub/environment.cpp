#include "hub/environment.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "base/ascii.h"
#include "base/error.h"
#include "base/text_file.h"

namespace wayra::hub {
namespace {

namespace fs = std::filesystem;

// The first of these that is set and not empty.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = lower_case(variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

// Empty if it depends on a home folder and there is none.
fs::path expanded(const std::string& path) {
  if (!path.starts_with("~/")) return path;
  const fs::path home = variable({"HOME"});
  return home.empty() ? home : home / path.substr(2);
}

// The path that one of `names` gives, or else `leaf` in the Hugging Face home.
fs::path setting_path(std::initializer_list<const char*> names, std::string_view leaf) {
  if (const std::string own = variable(names); !own.empty()) return expanded(own);
  const std::string home = variable({"HF_HOME"});
  return home.empty() ? user_cache_path(fmt::format("huggingface/{}", leaf))
                      : expanded(fmt::format("{}/{}", home, leaf));
}

bool bypasses_proxy(const Url& url) {
  const std::string list = lower_case(variable({"no_proxy", "NO_PROXY"}));
  for (size_t start = 0; start < list.size();) {
    const size_t end = std::min(list.find(',', start), list.size());
    std::string entry(trimmed(std::string_view(list).substr(start, end - start)));
    if (entry == "*") return true;
    entry.erase(0, entry.find_first_not_of("*."));
    for (const std::string& name : {url.host, fmt::format("{}:{}", url.host, url.port)}) {
      if (!entry.empty() && (name == entry || name.ends_with('.' + entry))) return true;
    }
    start = end + 1;
  }
  return false;
}

}  // namespace

fs::path user_cache_path(std::string_view leaf) {
  const std::string caches = variable({"XDG_CACHE_HOME"});
  return expanded(fmt::format("{}/{}", caches.empty() ? "~/.cache" : caches, leaf));
}

Url endpoint() {
  const std::string text(trimmed(variable({"HF_ENDPOINT"})));
  Url url = Url::parse(text.empty() ? "https://huggingface.co" : text, "HF_ENDPOINT");
  require(url.credentials.empty(), "HF_ENDPOINT cannot hold a user name or password; set HF_TOKEN instead");
  if (!url.target.ends_with('/')) url.target += '/';
  return url;
}

std::string access_token() {
  constexpr size_t kMaxTokenFileBytes = 1 << 16;
  std::string source = "HF_TOKEN";
  std::string token(trimmed(variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})));
  std::error_code ignored;
  if (const fs::path file = setting_path({"HF_TOKEN_PATH"}, "token"); token.empty() && fs::exists(file, ignored)) {
    source = file;
    token = trimmed(read_text_file(file, kMaxTokenFileBytes));
  }
  require(std::ranges::all_of(token, [](char byte) { return byte > ' ' && byte <= '~'; }),
          "{} must hold one access token, with no spaces or line breaks in it", source);
  return token;
}

fs::path cache_folder() {
  const fs::path folder = setting_path({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, "hub");
  require(!folder.empty(), "HOME is not set; set HF_HOME to the folder where downloads should go");
  return fs::absolute(folder);
}

bool offline() { return is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

std::optional<Url> proxy_for(const Url& url) {
  const std::string text(trimmed(url.secure ? variable({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"})
                                            : variable({"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"})));
  if (text.empty() || bypasses_proxy(url)) return std::nullopt;
  const bool has_scheme = text.find("://") != std::string::npos;
  require(!has_scheme || lower_case(text).starts_with("http://"),
          "only http:// proxies are supported; check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY");
  return Url::parse(has_scheme ? text : "http://" + text, "the proxy's address");
}

std::string certificate_file() {
  if (!variable({"SSL_CERT_FILE", "SSL_CERT_DIR"}).empty()) return "";
  // An OpenSSL that is not the system's looks only under its own prefix, and would miss a company's root certificate.
  for (const char* bundle : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                             "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    std::error_code ignored;
    if (fs::exists(bundle, ignored)) return bundle;
  }
  return "";
}

}  // namespace wayra::hub
