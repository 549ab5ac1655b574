#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "base/descriptor.h"
#include "hub/listing.h"
#include "hub/selection.h"

namespace wayra::hub {

// One repository's part of the cache that huggingface_hub defines:
//   models--owner--name/blobs/HASH                 contents
//   models--owner--name/snapshots/COMMIT/FILE      a relative link to a blob
//   models--owner--name/refs/main                  a commit
//   .locks/models--owner--name/HASH.lock           held with flock while a blob is written
class Cache {
 public:
  Cache(const std::filesystem::path& root, std::string repository);

  // A whole model from the snapshot that refs/main names, or else from the newest one that has it.
  std::optional<std::filesystem::path> find(const std::string& quant) const;

  // What to load, once the selection's files are linked.
  std::filesystem::path entry(const std::string& commit, const Selection& selection) const;
  std::filesystem::path in_snapshot(const std::string& commit, const std::string& name) const;
  std::filesystem::path blob(const RemoteFile& file) const;

  // Waits for any other process that is writing this blob. Closing the descriptor unlocks.
  Descriptor lock(const RemoteFile& file, const std::function<void()>& while_waiting = {}) const;
  void link(const std::string& commit, const RemoteFile& file) const;
  void set_main(const std::string& commit) const;

 private:
  std::string main_commit() const;
  std::optional<std::filesystem::path> find_in(const std::string& commit, const std::string& quant) const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

// Where a blob lies until it is whole.
std::filesystem::path incomplete(const std::filesystem::path& blob);
// False for a missing file, or a link that leads nowhere.
bool has_size(const std::filesystem::path& path, uint64_t size);
void create_parent(const std::filesystem::path& path);

}  // namespace wayra::hub
