// Stands in for libFuzzer's main: gives each named file to the target, which aborts or throws if it finds a fault.

#include <cstdint>
#include <span>

#include "base/error.h"
#include "base/mapped_file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

int main(int argc, char** argv) try {
  wayra::require(argc > 1, "name the inputs to replay");
  for (const char* path : std::span(argv, argc).subspan(1)) {
    fmt::print(stderr, "{}\n", path);
    const wayra::MappedFile file(path);
    LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(file.bytes().data()), file.bytes().size());
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
