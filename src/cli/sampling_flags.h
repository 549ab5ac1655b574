#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/sampler.h"
#include "formats/metadata.h"

namespace wayra::cli {

class SamplingFlags {
 public:
  // This object must outlive the parse.
  void add_to(CLI::App& command);

  // A flag comes before the model's general.sampling.* keys, and they before llama.cpp's defaults. A flag out of range
  // is wrong usage.
  SamplingOptions options(const Metadata& metadata, int64_t vocabulary) const;

  bool has_seed() const { return seed_ != -1; }

 private:
  const CLI::App* command_ = nullptr;
  SamplingOptions given_;
  int64_t seed_ = -1;
  std::vector<std::string> biases_;
};

}  // namespace wayra::cli
