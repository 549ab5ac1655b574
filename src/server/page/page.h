#pragma once

#include <span>
#include <string_view>

namespace wayra {

struct PageFile {
  std::string_view path;  // of the URL, such as "/" or "/chat.js"
  std::string_view content_type;
  std::string_view body;
};

// The chat page. It holds no secret, so it is served without the API key, which it asks for.
std::span<const PageFile> page_files();

inline constexpr std::string_view kPageSecurityPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

}  // namespace wayra
