#pragma once

#include <cmath>
#include <cstdint>

namespace wayra {

// The mean and spread of a stream of values, by Welford's method.
class Moments {
 public:
  void add(double value) {
    const double from_old_mean = value - mean_;
    mean_ += from_old_mean / static_cast<double>(++count_);
    squares_ += from_old_mean * (value - mean_);
  }

  double mean() const { return mean_; }
  double variance() const { return count_ > 1 ? squares_ / static_cast<double>(count_ - 1) : 0; }
  double deviation() const { return std::sqrt(variance()); }
  double error_of_mean() const { return count_ > 0 ? std::sqrt(variance() / static_cast<double>(count_)) : 0; }

 private:
  int64_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

}  // namespace wayra
