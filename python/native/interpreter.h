#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>
#include <wayra/model.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

// What the bindings need to live in a Python process: its lock, its forks and its exceptions.
namespace wayra::python {

namespace nb = nanobind;

// Becomes the Python exception for its status.
class Failure : public std::runtime_error {
 public:
  Failure(wayra_status code, const std::string& message) : std::runtime_error(message), status(code) {}

  wayra_status status;
};

inline void check(wayra_status status) {
  if (status != WAYRA_OK) throw Failure(status, wayra_last_error());
}

// With U+FFFD for what is not UTF-8, as a path or a lone token may be.
inline nb::str to_python(std::string_view text) {
  PyObject* result = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace");
  if (result == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(result);
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  // While Python before 3.14 exits, it ends a daemon thread here by unwinding it, which would abort the process.
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

// Python's share in an object that has threads. Freeing it waits for them, and a forked process would wait for ever.
template <class T>
class Handle {
 public:
  explicit Handle(std::shared_ptr<T> object) : object_(std::move(object)) {}
  Handle(Handle&&) noexcept = default;
  ~Handle() { close(); }

  std::shared_ptr<T> share() const {
    if (!object_) throw Failure(WAYRA_INVALID_ARGUMENT, "the model is closed");
    if (process_ != getpid()) {
      throw Failure(WAYRA_UNSUPPORTED,
                    "this object was made before the process forked; make it afterwards, or use multiprocessing's "
                    "'spawn' start method");
    }
    return object_;
  }

  void close() {
    if (!object_) return;
    if (process_ != getpid()) new std::shared_ptr<T>(object_);  // never freed
    std::shared_ptr<T> last = std::move(object_);
    const WithoutGil unlocked;
    last.reset();
  }

 private:
  std::shared_ptr<T> object_;
  pid_t process_ = getpid();
};

void bind_model(nb::module_& module);
void bind_ops(nb::module_& module);

}  // namespace wayra::python
