#pragma once

#include <cstddef>
#include <cstdint>

namespace wayra::jinja {

// A template comes with a model file, so it is untrusted. Real ones stay far below each of these.
constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr size_t kMaxTextBytes = size_t{64} << 20;  // of any string, the output included
constexpr int kMaxNesting = 128;                    // of tags and brackets in the source, and of lists and dicts
constexpr int kMaxRecursion = 1024;                 // syntax nodes under evaluation at once, through macro calls
constexpr int64_t kMaxRange = 100'000;              // as in Jinja's sandbox

// Bounds the time and memory of what this thread renders while the object lives.
class Budget {
 public:
  explicit Budget(size_t input_bytes);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  // A step is some tens of nanoseconds.
  static void spend_steps(size_t count) {
    Budget* budget = current_;
    if (budget == nullptr) return;
    budget->steps_ += count;
    if (budget->steps_ > budget->step_limit_) budget->fail_out_of_steps();
  }
  // For a pass over a string at the speed of memchr.
  static void spend_scan(size_t bytes) { spend_steps(bytes / 16); }
  // Nothing is refunded when memory is freed, so this also bounds the time spent copying.
  static void spend_memory(size_t bytes);

 private:
  [[noreturn]] void fail_out_of_steps() const;

  static inline thread_local Budget* current_ = nullptr;
  size_t step_limit_;
  size_t memory_limit_;
  size_t steps_ = 0;
  size_t memory_ = 0;
  Budget* outer_;
};

[[noreturn]] void fail_too_deep(int limit);

inline void check_depth(int depth, int limit) {
  if (depth > limit) fail_too_deep(limit);
}

// Counts one level of recursion while it lives.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit) : depth_(depth) {
    check_depth(depth + 1, limit);
    ++depth_;
  }
  ~DepthGuard() { --depth_; }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;

 private:
  int& depth_;
};

}  // namespace wayra::jinja
