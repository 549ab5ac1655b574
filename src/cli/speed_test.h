#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "engine/engine.h"

namespace wayra::cli {

// What each stream does: with `depth` tokens in its cache, it reads `prompt` more, then decodes `generate`.
struct Workload {
  int prompt = 0;
  int generate = 0;
  int depth = 0;
  int streams = 1;

  int64_t tokens() const { return (int64_t{prompt} + generate) * streams; }
  EngineOptions engine_options(const CacheTypes& types) const;
};

// Times one workload on random tokens, through the engine that serves real requests.
class SpeedTest {
 public:
  struct Sample {
    double seconds = 0;
    size_t bytes = 0;  // of weights and cache
  };

  SpeedTest(const Model& model, Device& device, const CacheTypes& types, const Workload& workload);

  // Untimed: fills the caches to their depth, then, if asked, builds the executables and wakes the device.
  void prepare(bool warm_up);

  Sample measure() { return run(workload_.generate); }
  Profile profile();

 private:
  struct Stream {
    SequenceId sequence = 0;
    std::vector<int32_t> past;
    int32_t next = 0;  // generated from `past`, and not yet computed
  };

  void append_random(std::vector<int32_t>& tokens, int count);
  Sample run(int generate);
  std::vector<Event> finish_requests();

  Workload workload_;
  int32_t vocabulary_;
  Engine engine_;
  std::vector<Stream> streams_;
  double warm_up_seconds_;
  std::minstd_rand random_{1};  // every run reads the same tokens
  int32_t runs_ = 0;
};

}  // namespace wayra::cli
