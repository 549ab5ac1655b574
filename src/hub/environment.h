#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "hub/url.h"

// Everything that the downloader reads from the environment, with huggingface_hub's names and defaults.
namespace wayra::hub {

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
