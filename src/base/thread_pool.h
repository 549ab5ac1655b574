#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

namespace wayra {

// Shares the tasks of a loop among threads, the caller's included. Used from one thread at a time, and never from
// inside a task.
//
// Workers stay awake for a moment after each loop, so a run of loops costs what one parallel region would; after that
// they sleep. A loop waits for its tasks and not for its threads, so a worker that has no core delays nothing unless it
// holds a task.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  explicit ThreadPool(int threads = 0);  // 0 picks default_thread_count()
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls body(task, thread) for each task in [0, count), starting them in order, and returns when all are done.
  // `thread` is below size(), and differs between tasks that run at the same time. If a task throws, those not yet
  // started are skipped and the first exception is thrown here.
  template <class Body>
  void for_each(int64_t count, const Body& body) {
    run({count, &body,
         [](const void* erased, int64_t task, int thread) { (*static_cast<const Body*>(erased))(task, thread); }});
  }

 private:
  struct Loop {
    int64_t count = 0;
    const void* body = nullptr;
    void (*call)(const void* body, int64_t task, int thread) = nullptr;
  };

  // Lets threads wait for a condition: first awake, then asleep.
  class Signal {
   public:
    template <class Condition>
    void wait_until(const Condition& condition);
    void notify();  // after making the condition true

   private:
    std::atomic<int> sleepers_ = 0;
    std::atomic<int> generation_ = 0;
  };

  // Twice a cache line, because processors fetch lines in pairs.
  static constexpr size_t kApart = 128;

  void run(const Loop& loop);
  void serve(int thread);
  void take_tasks(int thread);
  void stop();

  alignas(kApart) std::atomic<int64_t> unclaimed_ = 0;
  alignas(kApart) std::atomic<int64_t> unfinished_ = 0;
  alignas(kApart) Loop loop_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stopping_ = false;
  std::exception_ptr failure_;
  Signal started_, finished_;
  std::vector<std::thread> workers_;
};

}  // namespace wayra
