#pragma once

#include <openssl/types.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "base/descriptor.h"
#include "hub/repository.h"

namespace wayra::hub {

// A blob on its way in, kept as HASH.incomplete so that a later run can go on with it. The caller holds its lock.
class PartialBlob {
 public:
  // Takes over what an earlier run left.
  PartialBlob(std::filesystem::path blob, RemoteFile file);

  uint64_t size() const { return size_; }
  void append(std::string_view bytes);
  void clear();
  // Gives the blob its name if its checksum is right, and otherwise clears it.
  bool commit();
  void remove();

 private:
  void start_digest();
  void digest_earlier_bytes();

  std::filesystem::path blob_;
  std::filesystem::path path_;
  RemoteFile file_;
  Descriptor descriptor_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> digest_;
  uint64_t size_ = 0;
};

}  // namespace wayra::hub
