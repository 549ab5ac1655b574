#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hub/http.h"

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

// A model's repository on the hub.
class Repository {
 public:
  explicit Repository(std::string name);

  // The files of the main branch.
  Listing list(std::chrono::seconds patience) const;
  // A request for the file's contents, still without callbacks.
  Request request_for(const std::string& commit, const RemoteFile& file) const;
  // Throws an error that names the cause of a failed reply: a NetworkError if the fault is the server's.
  void check(const Reply& reply) const;
  // Throws unless the hub disclosed the file's hash, as it does to those who may download it.
  void check_access(const RemoteFile& file) const;

 private:
  struct Page {
    std::string body;
    std::optional<Url> next;
  };

  Request request(const std::string& path, std::chrono::seconds patience) const;
  Page read(Request request) const;
  std::string access_advice() const;

  std::string name_;
  Url endpoint_;
  std::string token_;
};

bool is_commit(std::string_view text);
// The files that a model.safetensors.index.json refers to.
std::vector<std::string> read_shard_names(const std::filesystem::path& index);

}  // namespace wayra::hub
