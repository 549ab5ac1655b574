#pragma once

#include <vector>

#include "cli/speed_test.h"
#include "engine/embedder.h"

namespace wayra::cli {

// SpeedTest's counterpart for an encoder: one call with an input of `prompt` random tokens for each stream.
class EncoderSpeedTest {
 public:
  static bool can_run(const Workload& workload) { return workload.generate == 0 && workload.depth == 0; }

  EncoderSpeedTest(const Model& model, Device& device, const CacheTypes& types, const Workload& workload);

  void prepare(bool warm_up);
  SpeedTest::Sample measure();
  Profile profile();

 private:
  Embedder embedder_;
  std::vector<EncoderInput> inputs_;
};

}  // namespace wayra::cli
