#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "engine/service.h"

namespace wayra::server {

// Of durations. Threads may share one.
class Histogram {
 public:
  void add(double seconds);
  std::string to_prometheus(std::string_view name, std::string_view help) const;

 private:
  static constexpr std::array kBounds = {0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2,
                                         0.5,   1.0,   2.0,   5.0,  10.0, 20.0, 60.0};

  std::array<std::atomic<int64_t>, kBounds.size() + 1> counts_{};
  std::atomic<double> sum_ = 0;
};

struct Latencies {
  Histogram first_token, between_tokens;
};

std::string to_prometheus(const ServiceMetrics& metrics, const Latencies& latencies);

}  // namespace wayra::server
