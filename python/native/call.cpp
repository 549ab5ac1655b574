#include "call.h"

#include <chrono>

namespace wayra::python {
namespace {

// How long Ctrl-C can go unnoticed.
constexpr std::chrono::milliseconds kSignalPoll{50};

}  // namespace

Call::Call(std::function<void(Call&)> work) {
  wayra_canceller* canceller = nullptr;
  check(wayra_canceller_create(&canceller));
  canceller_.reset(canceller);
  thread_ = std::thread([this, work = std::move(work)]() mutable {
    std::exception_ptr failure;
    try {
      std::exchange(work, nullptr)(*this);  // a call that has ended holds no model
    } catch (...) {
      failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    failure_ = failure;
    ended_ = true;
    changed_.notify_all();
  });
}

Call::~Call() {
  cancel();
  thread_.join();
}

void Call::post(Note note) {
  {
    const std::scoped_lock lock(mutex_);
    notes_.push_back(std::move(note));
  }
  changed_.notify_all();
}

std::optional<Note> Call::next() {
  while (PyErr_CheckSignals() == 0) {
    const WithoutGil unlocked;
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, kSignalPoll, [&] { return ended_ || !notes_.empty(); })) continue;
    if (notes_.empty() && failure_) std::rethrow_exception(failure_);
    if (notes_.empty()) return std::nullopt;
    Note note = std::move(notes_.front());
    notes_.pop_front();
    return note;
  }
  throw nb::python_error();
}

}  // namespace wayra::python
