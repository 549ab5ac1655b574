#pragma once

#include <string>
#include <vector>

#include "cli/speed_test.h"
#include "formats/model_file.h"

namespace wayra::cli {

struct BenchResult {
  const ModelFile* file = nullptr;
  std::string architecture;
  DeviceInfo device;
  int threads = 0;
  std::string placement;  // the flags that tell it from the others of its device: "-ngl 20"
  CacheTypes cache_types;
  Workload workload;
  std::vector<SpeedTest::Sample> samples;
  double bandwidth = 0;  // the device's, in bytes a second; 0 if it was not measured
};

// Prints results on stdout as they come, with llama-bench's field names.
class BenchReport {
 public:
  explicit BenchReport(std::string format) : format_(std::move(format)) {}  // md, json, jsonl or csv

  void add(const BenchResult& result);
  void finish() const;

 private:
  std::string format_;
  bool started_ = false;
};

// A table of the steps, the slowest first.
std::string format_profile(const Profile& profile, const BenchResult& result);

}  // namespace wayra::cli
