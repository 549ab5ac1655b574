#include "formats/imatrix.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/portable.h"
#include "base/printable.h"
#include "formats/gguf.h"
#include "formats/validation.h"

namespace wayra {
namespace {

constexpr std::string_view kSumsSuffix = ".in_sum2";

std::string as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The counts beside the sums are left out: only the ratios within a row matter.
ModelFile parse_gguf_form(std::span<const std::byte> bytes) {
  ModelFile file = gguf::parse(bytes);
  std::erase_if(file.tensors, [](const HostTensor& tensor) { return !tensor.name.ends_with(kSumsSuffix); });
  for (HostTensor& tensor : file.tensors) {
    require(tensor.type == Type::F32, "tensor {} is {}, but must be F32", printable(tensor.name), tensor.type);
    tensor.name.resize(tensor.name.size() - kSumsSuffix.size());
  }
  return file;
}

// A count of entries; for each its name, a count of calls and its floats; then perhaps a count of chunks and the data
// set's name. Every count and length is an int32.
class LegacyReader {
 public:
  explicit LegacyReader(std::span<const std::byte> bytes) : rest_(bytes) {}

  ModelFile read() {
    ModelFile file;
    const uint32_t entries = number();
    require(entries <= validation::kMaxTensors, "this is not an importance matrix from llama-imatrix");
    while (file.tensors.size() < entries) {
      HostTensor tensor{.name = as_text(take(number()))};
      number();
      tensor.shape = validation::checked_shape(tensor.name, Type::F32, std::array{uint64_t{number()}});
      tensor.bytes = take(byte_size(Type::F32, tensor.shape));
      file.tensors.push_back(std::move(tensor));
    }
    validation::require_unique_names(file.tensors, "the importance matrix");
    if (!rest_.empty()) file.metadata.set("imatrix.chunk_count", number());
    if (!rest_.empty()) file.metadata.set("imatrix.datasets", std::vector{as_text(take(number()))});
    return file;
  }

 private:
  std::span<const std::byte> take(size_t bytes) {
    require(bytes <= rest_.size(), "the file is cut short, or is not an importance matrix from llama-imatrix");
    return std::exchange(rest_, rest_.subspan(bytes)).first(bytes);
  }

  uint32_t number() { return load_unaligned<uint32_t>(take(sizeof(uint32_t)).data()); }

  std::span<const std::byte> rest_;
};

void require_squares(const HostTensor& tensor) {
  for (size_t i = 0; i < tensor.bytes.size(); i += sizeof(float)) {
    const auto value = load_unaligned<float>(&tensor.bytes[i]);
    if (!std::isfinite(value) || value < 0) {
      fail("the entry for {} holds {}, which is not a sum of squares; make the file again", printable(tensor.name),
           value);
    }
  }
}

}  // namespace

ModelFile parse_imatrix(std::span<const std::byte> bytes) {
  const bool is_gguf = as_text(bytes.first(std::min(bytes.size(), gguf::kMagic.size()))) == gguf::kMagic;
  ModelFile file = is_gguf ? parse_gguf_form(bytes) : LegacyReader(bytes).read();
  require(!file.tensors.empty(), "the file holds no importance matrix; make one with llama-imatrix");
  std::ranges::for_each(file.tensors, require_squares);
  return file;
}

ModelFile read_imatrix(const std::filesystem::path& path) { return validation::map_and_parse(path, parse_imatrix); }

}  // namespace wayra
