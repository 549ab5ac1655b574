#include "formats/imatrix.h"
#include "model_file_checks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  wayra::parse_and_read(wayra::parse_imatrix, data, size);
  return 0;
}
