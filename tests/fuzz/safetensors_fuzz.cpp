// An input is a header, its data and perhaps an index of shards, in parts (see parts.h). With a header alone, it is
// taken for a whole file.

#include <array>
#include <string>

#include "formats/safetensors.h"
#include "model_file_checks.h"
#include "parts.h"

namespace {

using namespace wayra;

void read_folder(std::string_view shard, std::string_view index) {
  constexpr auto kFiles = std::to_array<std::string_view>({"a.safetensors", "model.safetensors.index.json"});
  const std::filesystem::path& folder = fuzz::folder_with(kFiles, std::array{shard, index});
  try {
    read_safetensors(folder);
    for (const auto& [name, tensor] : safetensors::read_byte_tensors(folder)) {
      if (std::ssize(tensor.bytes) != tensor.shape.elements()) std::abort();
    }
  } catch (const Error&) {
    return;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::vector<std::string_view> parts = fuzz::split_parts(fuzz::as_text(data, size), 3);
  const uint64_t length = parts[0].size();
  std::string file(reinterpret_cast<const char*>(&length), parts[1].empty() ? 0 : sizeof length);
  file.append(parts[0]).append(parts[1]);
  const std::vector<char> exact(file.begin(), file.end());  // so that a read past its end is seen
  if (parse_and_read(safetensors::parse, std::as_bytes(std::span(exact))) && !parts[2].empty()) {
    read_folder(file, parts[2]);
  }
  return 0;
}
