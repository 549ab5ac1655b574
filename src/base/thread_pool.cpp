#include "base/thread_pool.h"

#include <chrono>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/processors.h"

namespace wayra {
namespace {

// Longer than the tail of a decode step's loop, so that no system call lies between two steps.
constexpr std::chrono::microseconds kSpinTime{50};
// Longer than the gap between two tokens. Until then a waiter offers its core to others but does not sleep.
constexpr std::chrono::microseconds kAwakeTime{1000};
constexpr int kPollsPerClockRead = 32;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

template <class Condition>
void ThreadPool::Signal::wait_until(const Condition& condition) {
  if (condition()) return;
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  for (Clock::duration waited{}; waited < kAwakeTime; waited = Clock::now() - start) {
    if (waited > kSpinTime) std::this_thread::yield();
    for (int poll = 0; poll < kPollsPerClockRead; ++poll) {
      if (condition()) return;
      relax();
    }
  }
  ++sleepers_;
  const int seen = generation_;
  if (!condition()) generation_.wait(seen);
  --sleepers_;
}

void ThreadPool::Signal::notify() {
  if (sleepers_ == 0) return;
  ++generation_;
  generation_.notify_all();
}

ThreadPool::ThreadPool(int threads) {
  require(threads >= 0 && threads <= kMaxThreads, "cannot use {} threads: ask for 1 to {}, or 0 for the default",
          threads, kMaxThreads);
  if (threads == 0) threads = default_thread_count();
  workers_.reserve(threads - 1);
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}; ask for fewer", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  started_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(const Loop& loop) {
  if (loop.count <= 1 || workers_.empty()) {
    for (int64_t task = 0; task < loop.count; ++task) loop.call(loop.body, task, 0);
    return;
  }
  loop_ = loop;
  unfinished_.store(loop.count, std::memory_order_relaxed);
  unclaimed_ = loop.count;
  started_.notify();
  take_tasks(0);
  while (unfinished_ != 0) finished_.wait_until([this] { return unfinished_ == 0; });
  if (failed_) {
    failed_ = false;
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }
}

void ThreadPool::serve(int thread) {
  while (!stopping_) {
    started_.wait_until([this] { return unclaimed_ > 0 || stopping_; });
    take_tasks(thread);
  }
}

// A thread reads `loop_` only while it holds a task, and the loop cannot end until it has reported that task. So a
// latecomer either finds nothing, or joins whichever loop is running by then.
void ThreadPool::take_tasks(int thread) {
  int64_t done = 0;
  for (int64_t left = unclaimed_--; left > 0; left = unclaimed_--, ++done) {
    if (failed_.load(std::memory_order_relaxed)) continue;
    try {
      loop_.call(loop_.body, loop_.count - left, thread);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) finished_.notify();
}

}  // namespace wayra
