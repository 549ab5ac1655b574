#pragma once

#include <memory>
#include <type_traits>

namespace wayra {

template <auto kDestroy>
struct Destroy {
  void operator()(auto* handle) const { kDestroy(handle); }
};

// A handle of a C API, with the function that frees it.
template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<kDestroy>>;

}  // namespace wayra
