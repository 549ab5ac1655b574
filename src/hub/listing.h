#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

// What the hub's replies say of a repository. Nothing in them is trusted.
namespace wayra::hub {

struct RemoteFile {
  std::string name;  // a relative path that stays inside its folder
  uint64_t size = 0;
  std::string hash;  // in hex: the SHA-256 of a large file, or else the SHA-1 that Git gives it. It names the blob
};

struct Listing {
  std::string commit;
  std::map<std::string, RemoteFile> files;  // by name
};

// Both return false if the body is not of the hub's form, and throw an Error for a name that would leave the cache.
bool read_commit(std::string_view body, Listing& listing);
bool add_files(std::string_view body, Listing& listing);

// From a Link header such as: <https://...>; rel="next". Empty on the last page.
std::string next_page(const std::string& link);

bool is_checksum(std::string_view text);

}  // namespace wayra::hub
