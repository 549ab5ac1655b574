#pragma once

#include <filesystem>
#include <string>

#include "hub/download.h"
#include "hub/repository.h"

namespace wayra::hub {

// Downloads `file` to `blob`, which appears only when its size and checksum are right. Resumes where an earlier
// attempt stopped. The caller holds the blob's lock.
void transfer(const Repository& repository, const std::string& commit, const RemoteFile& file,
              const std::filesystem::path& blob, const ProgressCallback& on_progress);

}  // namespace wayra::hub
