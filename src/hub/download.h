#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

namespace wayra::hub {

struct Progress {
  std::string_view file;  // its name in the repository
  uint64_t done = 0;      // bytes, those of an earlier attempt included
  uint64_t total = 0;
};

// Called up to ten times a second for each file that is not yet cached, and with done == total once this process has
// stored it. Throwing cancels the download, which a later call resumes.
using ProgressCallback = std::function<void(const Progress&)>;

// Brings `owner/name[:quant]` into the Hugging Face cache. Returns a GGUF file (the first of its splits), or a folder
// of safetensors if the repository has no GGUF file. When the hub is out of reach, a cached copy is returned.
std::filesystem::path download_model(std::string_view spec, const ProgressCallback& on_progress = {});

}  // namespace wayra::hub
