#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "backends/cpu/memory.h"
#include "base/portable.h"
#include "base/thread_pool.h"

namespace wayra::cpu {

// The threads of a device and their working memory, which all its jobs share.
class Workers {
 public:
  explicit Workers(int threads) : pool_(threads), own_(pool_.size()) {}

  ThreadPool& pool() { return pool_; }
  int count() const { return pool_.size(); }

  // Calls body(index, thread) for each index below `count`, with `grain` of them in a task.
  template <class Body>
  void for_each(int64_t count, int64_t grain, const Body& body) {
    pool_.for_each(ceil_div(count, grain), [&](int64_t task, int thread) {
      const int64_t end = std::min(count, (task + 1) * grain);
      for (int64_t index = task * grain; index < end; ++index) body(index, thread);
    });
  }

  // Neither keeps its contents from one job to the next.
  Scratch& shared() { return shared_; }
  float* own(int thread) const { return own_[thread].data<float>(); }

  void reserve_own(size_t floats) {
    for (Scratch& scratch : own_) scratch.reserve(floats * sizeof(float));
  }

 private:
  ThreadPool pool_;
  Scratch shared_;
  std::vector<Scratch> own_;
};

// A step, ready to run.
class Job {
 public:
  virtual ~Job() = default;
  virtual void run() = 0;
};

}  // namespace wayra::cpu
