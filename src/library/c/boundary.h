#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <string>
#include <utility>

#include "base/error.h"
#include "wayra/model.h"

struct wayra_canceller {
  std::atomic<bool> cancelled = false;
};

// What every function of the C API needs: statuses for exceptions, structs of any version, and memory for results.
namespace wayra::c {

// Not an Error, which the layers below catch and reword.
class Refusal : public std::runtime_error {
 public:
  Refusal(wayra_status code, const std::string& message) : std::runtime_error(message), status(code) {}

  wayra_status status;
};

template <class... Args>
void check(bool condition, wayra_status status, fmt::format_string<Args...> format, Args&&... arguments) {
  if (!condition) throw Refusal(status, fmt::format(format, std::forward<Args>(arguments)...));
}

template <class T>
T* non_null(T* pointer, const char* name) {
  check(pointer != nullptr, WAYRA_INVALID_ARGUMENT, "{} is null", name);
  return pointer;
}

// Where a result goes, emptied so that a failure leaves nothing to free.
template <class T>
T& output(T* pointer, const char* name) {
  return *non_null(pointer, name) = T{};
}

// Of the exception that is being handled. Keeps its message for wayra_last_error.
wayra_status current_status() noexcept;

template <class Work>
wayra_status guarded(const Work& work) noexcept {
  try {
    work();
    return WAYRA_OK;
  } catch (...) {
    return current_status();
  }
}

// The `size` that a caller's struct starts with. `least` is that of the struct's first version.
size_t checked_size(const void* given, size_t least, const char* name);

// Copies as much as both sides know. Fields that only the caller knows must be zero.
void read_struct(const void* given, size_t least, void* known, size_t known_size, const char* name);

// For wayra_free. Never null.
void* allocate(size_t bytes);

inline bool is_cancelled(const wayra_canceller* canceller) { return canceller != nullptr && canceller->cancelled; }

inline void check_wanted(const wayra_canceller* canceller, const char* work) {
  check(!is_cancelled(canceller), WAYRA_CANCELLED, "{} was cancelled", work);
}

}  // namespace wayra::c
