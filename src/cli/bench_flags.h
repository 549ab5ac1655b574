#pragma once

#include <CLI/CLI.hpp>
#include <filesystem>
#include <string>
#include <vector>

#include "cli/engine_flags.h"
#include "cli/speed_test.h"

namespace wayra::cli {

// Needs the model loaded anew.
struct Setup {
  EngineFlags flags;
  std::string label;  // of the lists that have several values
};

// llama-bench's lists, and the tests that their combinations make. Wrong usage is a CLI::Error.
class BenchFlags {
 public:
  // This object must outlive the parse.
  void add_to(CLI::App& command);

  std::vector<Workload> workloads() const;
  std::vector<Setup> setups() const;
  std::vector<CacheTypes> cache_types() const;
  std::vector<std::filesystem::path> model_paths() const;  // downloads first if asked to

  int repetitions = 5;
  int delay = 0;
  std::string format = "md";
  bool profile = false;
  bool no_warm_up = false;

 private:
  using Words = std::vector<std::string>;

  Words paths_, repositories_;
  Words prompts_{"512"}, generates_{"128"}, pairs_, depths_{"0"}, streams_{"1"}, threads_{"0"};
  Words key_types_{"f16"}, value_types_{"f16"};
  std::vector<Words> placements_;
  EngineFlags engine_;
};

}  // namespace wayra::cli
