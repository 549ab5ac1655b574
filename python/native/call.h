#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "interpreter.h"

namespace wayra::python {

// What a callback of the C API was given.
struct Note {
  std::string text;
  std::optional<double> share;  // if it tells of progress
  bool is_reasoning = false;
};

// A call of the C API on a thread of its own, which never enters Python. So the caller can be interrupted, read a
// reply at its own pace, or exit.
class Call {
 public:
  explicit Call(std::function<void(Call&)> work);
  ~Call();  // cancels the work, and waits for it

  // For the work.
  const wayra_canceller* canceller() const { return canceller_.get(); }
  void post(Note note);

  void cancel() { wayra_cancel(canceller_.get()); }

  // Waits without the GIL for a note, or gives none if the work has ended. Throws what the work threw, or what a signal
  // handler raised.
  std::optional<Note> next();

 private:
  std::unique_ptr<wayra_canceller, decltype(&wayra_canceller_free)> canceller_{nullptr, wayra_canceller_free};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Note> notes_;
  std::exception_ptr failure_;
  bool ended_ = false;
  std::thread thread_;
};

}  // namespace wayra::python
