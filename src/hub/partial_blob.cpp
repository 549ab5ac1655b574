#include "hub/partial_blob.h"

#include <fcntl.h>
#include <openssl/evp.h>

#include <array>
#include <vector>

#include "hub/cache.h"

namespace wayra::hub {

PartialBlob::PartialBlob(std::filesystem::path blob, RemoteFile file)
    : blob_(std::move(blob)),
      path_(incomplete(blob_)),
      file_(std::move(file)),
      digest_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  create_parent(path_);
  descriptor_ = Descriptor(::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  require_system(descriptor_.valid(), "open", path_);
  start_digest();
  digest_earlier_bytes();
  if (size_ > file_.size) clear();

  std::error_code unknown;
  const uint64_t room = std::filesystem::space(path_, unknown).available;
  require(unknown || file_.size - size_ <= room,
          "{} MiB more are needed, but {} has room for {}; HF_HOME chooses where downloads go",
          (file_.size - size_) >> 20, path_.parent_path().native(), room >> 20);
}

void PartialBlob::start_digest() {
  constexpr size_t kGitHashDigits = 40;
  const bool git = file_.hash.size() == kGitHashDigits;
  require(digest_ && EVP_DigestInit_ex(digest_.get(), git ? EVP_sha1() : EVP_sha256(), nullptr) == 1,
          "OpenSSL cannot compute the checksum");
  if (!git) return;
  const std::string header = fmt::format("blob {}", file_.size);
  EVP_DigestUpdate(digest_.get(), header.c_str(), header.size() + 1);  // Git hashes the NUL too
}

void PartialBlob::digest_earlier_bytes() {
  std::vector<char> buffer(size_t{1} << 20);
  while (const ssize_t count = ::read(descriptor_.get(), buffer.data(), buffer.size())) {
    require_system(count > 0, "read", path_);
    EVP_DigestUpdate(digest_.get(), buffer.data(), count);
    size_ += count;
  }
}

void PartialBlob::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_.get(), bytes.data(), bytes.size());
    require_system(count > 0, "write", path_);
    EVP_DigestUpdate(digest_.get(), bytes.data(), count);
    size_ += count;
    bytes.remove_prefix(count);
  }
}

void PartialBlob::clear() {
  require_system(::ftruncate(descriptor_.get(), 0) == 0, "truncate", path_);
  size_ = 0;
  start_digest();
}

bool PartialBlob::commit() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal_ex(digest_.get(), digest.data(), &length);
  std::string hash;
  for (unsigned i = 0; i < length; ++i) hash += fmt::format("{:02x}", digest.at(i));
  if (hash != file_.hash) {
    clear();
    return false;
  }
  require_system(::fsync(descriptor_.get()) == 0, "write", path_);
  require_system(::rename(path_.c_str(), blob_.c_str()) == 0, "create", blob_);
  return true;
}

void PartialBlob::remove() { ::unlink(path_.c_str()); }

}  // namespace wayra::hub
