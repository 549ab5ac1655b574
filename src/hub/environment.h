#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "hub/url.h"

// Everything that the downloader reads from the environment, with huggingface_hub's names and defaults.
namespace wayra::hub {

// `leaf` in the folder where the user's programs keep their caches. Empty if there is no home folder.
std::filesystem::path user_cache_path(std::string_view leaf);

// Its target ends in a slash.
Url endpoint();
// Empty if the user has none.
std::string access_token();
std::filesystem::path cache_folder();
bool offline();

std::optional<Url> proxy_for(const Url& url);
// The system's bundle of root certificates. Empty leaves the choice to OpenSSL.
std::string certificate_file();

}  // namespace wayra::hub
