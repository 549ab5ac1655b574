#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "backends/cpu/memory.h"
#include "backends/cpu/stretches.h"
#include "base/portable.h"
#include "base/thread_pool.h"
#include "wayra/layout.h"

namespace wayra::cpu {

// The threads of a device and their working memory, which all its jobs share.
class Workers {
 public:
  explicit Workers(int threads) : pool_(threads), stretches_(pool_.size()), own_(pool_.size()) {}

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

  // Calls body(task, thread) for each task, and keeps each thread to adjacent ones.
  template <class Body>
  void for_each_in_stretches(size_t tasks, const Body& body) {
    stretches_.deal(static_cast<uint32_t>(tasks));
    pool_.for_each(std::min<int64_t>(count(), static_cast<int64_t>(tasks)), [&](int64_t taker, int thread) {
      while (const auto task = stretches_.take(taker)) body(*task, thread);
    });
  }

  // None keeps its contents from one job to the next. A job of several parts hands results on in `staged`.
  Scratch& shared() { return shared_; }
  Scratch& staged() { return staged_; }
  float* own(int thread) const { return own_[thread].data<float>(); }

  void reserve_own(size_t floats) {
    for (Scratch& scratch : own_) scratch.reserve(floats * sizeof(float));
  }

 private:
  ThreadPool pool_;
  Stretches stretches_;
  Scratch shared_, staged_;
  std::vector<Scratch> own_;
};

inline bool has_dense_rows(const Layout& x) { return x.strides[0] == 1 || x.shape[0] == 1; }

// Enough rows of this length, at a few operations for each element, to be worth a task.
constexpr int64_t rows_in_task(int64_t length) { return (16 << 10) / (length + 16) + 1; }

// A step, ready to run.
class Job {
 public:
  virtual ~Job() = default;
  virtual void run() = 0;
};

template <class Body>
std::unique_ptr<Job> make_job(Body body) {
  struct Call final : Job {
    explicit Call(Body&& moved) : call(std::move(moved)) {}
    void run() override { call(); }
    Body call;
  };
  return std::make_unique<Call>(std::move(body));
}

}  // namespace wayra::cpu
