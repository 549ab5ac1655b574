#include "library/c/boundary.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

#include "engine/request.h"

namespace wayra::c {
namespace {

// Past this, a `size` was never set.
constexpr size_t kMaxStructBytes = 4096;

// Of a fixed size, so that it can tell of a lack of memory.
thread_local std::array<char, 4096> last_error{};

wayra_status record(wayra_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

}  // namespace

wayra_status current_status() noexcept {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return record(refusal.status, refusal.what());
  } catch (const PromptTooLong& error) {
    return record(WAYRA_TOO_LONG, error.what());
  } catch (const std::bad_alloc&) {
    return record(WAYRA_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return record(WAYRA_FAILED, error.what());
  } catch (...) {
    return record(WAYRA_FAILED, "a callback threw an exception");
  }
}

size_t checked_size(const void* given, size_t least, const char* name) {
  const size_t size = *static_cast<const size_t*>(non_null(given, name));
  check(size >= least && size <= kMaxStructBytes && size % alignof(size_t) == 0, WAYRA_INVALID_ARGUMENT,
        "the `size` of {} is {}; set it to the struct's sizeof", name, size);
  return size;
}

void read_struct(const void* given, size_t least, void* known, size_t known_size, const char* name) {
  const size_t size = checked_size(given, least, name);
  const size_t shared = std::min(size, known_size);
  const auto* bytes = static_cast<const char*>(given);
  check(std::all_of(bytes + shared, bytes + size, [](char byte) { return byte == 0; }), WAYRA_UNSUPPORTED,
        "{} sets a field that Wayra {} does not have", name, WAYRA_VERSION);
  std::memcpy(known, given, shared);
}

void* allocate(size_t bytes) {
  void* memory = std::malloc(std::max<size_t>(bytes, 1));
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace wayra::c

const char* wayra_last_error() { return wayra::c::last_error.data(); }
const char* wayra_version() { return WAYRA_VERSION; }
void wayra_free(void* result) { std::free(result); }

wayra_status wayra_canceller_create(wayra_canceller** canceller) {
  return wayra::c::guarded([&] {
    wayra_canceller*& result = wayra::c::output(canceller, "canceller");
    result = new wayra_canceller;
  });
}

void wayra_cancel(wayra_canceller* canceller) {
  if (canceller != nullptr) canceller->cancelled = true;
}

void wayra_canceller_free(wayra_canceller* canceller) { delete canceller; }
