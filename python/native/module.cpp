// wayra._native, which python/wayra/_native.pyi describes.

#include "interpreter.h"

namespace wayra::python {
namespace {

nb::object exception_type(wayra_status status) {
  if (status == WAYRA_INVALID_ARGUMENT) return nb::borrow(PyExc_ValueError);
  if (status == WAYRA_OUT_OF_MEMORY) return nb::borrow(PyExc_MemoryError);
  const nb::module_ errors = nb::module_::import_("wayra.errors");
  if (status == WAYRA_TOO_LONG) return errors.attr("TooLongError");
  return errors.attr(status == WAYRA_UNSUPPORTED ? "UnsupportedError" : "Error");
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::runtime_error& error) {
    const auto* failure = dynamic_cast<const Failure*>(&error);
    PyErr_SetObject(exception_type(failure != nullptr ? failure->status : WAYRA_FAILED).ptr(),
                    to_python(error.what()).ptr());
  }
}

}  // namespace
}  // namespace wayra::python

NB_MODULE(_native, module) {
  nanobind::set_leak_warnings(false);  // a daemon thread's objects are never freed
  nanobind::register_exception_translator(wayra::python::translate);
  module.attr("version") = wayra_version();
  wayra::python::bind_model(module);
  wayra::python::bind_ops(module);
}
