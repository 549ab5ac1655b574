#include "base/error.h"
#include "formats/gguf.h"
#include "models/model.h"

// Whatever the GGUF reader lets through, a family either accepts or refuses with an Error.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    wayra::describe_model(wayra::gguf::parse(std::as_bytes(std::span(data, size))));
  } catch (const wayra::Error&) {  // NOLINT(bugprone-empty-catch): refusing is right
  }
  return 0;
}
