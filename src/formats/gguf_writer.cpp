#include "formats/gguf_writer.h"

#include <algorithm>

#include "base/portable.h"
#include "formats/gguf.h"

namespace wayra {
namespace {

constexpr uint32_t kVersion = 3;

template <class T>
void append(std::string& header, const T& value) {
  if constexpr (kIsArray<T>) {
    append<uint64_t>(header, value.size());
    for (const auto& element : value) append<typename T::value_type>(header, element);
  } else if constexpr (std::is_same_v<T, std::string>) {
    append<uint64_t>(header, value.size());
    header += value;
  } else {
    header.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
}

void append_entry(std::string& header, const std::string& key, const Metadata::Value& value) {
  append(header, key);
  if (value.index() >= gguf::kScalarTypes) append(header, gguf::kArrayId);
  append(header, gguf::id_of_scalar(value.index() % gguf::kScalarTypes));
  std::visit([&](const auto& held) { append(header, held); }, value);
}

void append_tensor(std::string& header, const HostTensor& tensor, uint64_t offset) {
  append(header, tensor.name);
  append<uint32_t>(header, tensor.shape.rank());
  for (int axis = 0; axis < tensor.shape.rank(); ++axis) append(header, tensor.shape[axis]);
  append(header, static_cast<uint32_t>(tensor.type));
  append(header, offset);
}

}  // namespace

GgufWriter::GgufWriter(const std::filesystem::path& path, const Metadata& metadata, std::span<const HostTensor> tensors)
    : file_(path), padding_(gguf::alignment(metadata)) {
  std::string header(gguf::kMagic);
  append(header, kVersion);
  append<uint64_t>(header, tensors.size());
  append<uint64_t>(header, metadata.entries().size());
  for (const auto& [key, value] : metadata.entries()) append_entry(header, key, value);
  size_t data_bytes = 0;
  for (const HostTensor& tensor : tensors) {
    append_tensor(header, tensor, data_bytes);
    sizes_.push_back(byte_size(tensor.type, tensor.shape));
    data_bytes += round_up(sizes_.back(), padding_.size());
  }
  header.resize(round_up(header.size(), padding_.size()));
  file_.require_space(header.size() + data_bytes);
  file_.write(std::as_bytes(std::span(header)));
}

void GgufWriter::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    require(current_ < sizes_.size(), "a GGUF file was given more bytes than its tensors hold");
    const size_t count = std::min(bytes.size(), sizes_[current_] - written_);
    file_.write(bytes.first(count));
    bytes = bytes.subspan(count);
    written_ += count;
    if (written_ < sizes_[current_]) continue;
    file_.write(std::span(padding_).first(round_up(written_, padding_.size()) - written_));
    written_ = 0;
    ++current_;
  }
}

void GgufWriter::commit() {
  require(current_ == sizes_.size(), "a GGUF file was given only {} of its {} tensors", current_, sizes_.size());
  file_.commit();
}

}  // namespace wayra
