#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "hub/http.h"
#include "hub/listing.h"

namespace wayra::hub {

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
  Page read(Request request, size_t& bytes_read) const;
  std::string access_advice() const;

  std::string name_;
  Url endpoint_;
  std::string token_;
};

}  // namespace wayra::hub
