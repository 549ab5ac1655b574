#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "base/portable.h"
#include "base/printable.h"
#include "formats/gguf.h"
#include "formats/validation.h"

namespace wayra::gguf {
namespace {

static_assert(std::endian::native == std::endian::little);

// Limits, far above those of real models. They bound the memory that a file can make us take.
constexpr size_t kMaxHeaderBytes = size_t{256} << 20;
constexpr size_t kMaxKeys = size_t{1} << 16;
constexpr size_t kMaxArrayLength = size_t{1} << 24;
constexpr size_t kMaxNameBytes = 65535;
constexpr int64_t kMaxAlignment = 1 << 20;

// Reads the header from front to back, never past its end.
class Cursor {
 public:
  explicit Cursor(std::span<const std::byte> file) : file_(file) {}

  size_t position() const { return position_; }

  // Names what is read next, for messages.
  void enter(std::string place) { place_ = std::move(place); }
  const std::string& place() const { return place_; }

  std::string_view take(uint64_t bytes) {
    require_room(bytes);
    const std::string_view taken(reinterpret_cast<const char*>(file_.data()) + position_, bytes);
    position_ += bytes;
    return taken;
  }

  template <class T>
  T read() {
    if constexpr (std::is_same_v<T, std::string>) {
      return std::string(take(read<uint64_t>()));
    } else if constexpr (std::is_same_v<T, bool>) {
      return read<uint8_t>() != 0;
    } else {
      return load_unaligned<T>(take(sizeof(T)).data());
    }
  }

  // A count of things that take `least_bytes` each, checked before any memory is set aside for them.
  size_t read_count(std::string_view things, size_t limit, size_t least_bytes) {
    const auto count = read<uint64_t>();
    require(count <= limit, "{} claims {} {}, and the limit is {}; the file is probably damaged", place_, count, things,
            limit);
    require_room(count * least_bytes);
    return count;
  }

  std::string read_name() {
    const size_t bytes = read_count("bytes for its name", kMaxNameBytes, 1);
    require(bytes > 0, "{} has an empty name; the file is probably damaged", place_);
    return std::string(take(bytes));
  }

 private:
  void require_room(uint64_t bytes) const {
    require(bytes <= file_.size() - position_,
            "{} needs {} bytes at byte {} but the file has {}; it is damaged, or the download is incomplete", place_,
            bytes, position_, file_.size());
    require(bytes <= kMaxHeaderBytes - position_, "{} takes the header past its limit of {} MiB", place_,
            kMaxHeaderBytes >> 20);
  }

  std::span<const std::byte> file_;
  size_t position_ = 0;
  std::string place_ = "the header";
};

void read_signature(Cursor& cursor, std::span<const std::byte> file) {
  validation::refuse_lookalike(file);
  if (cursor.take(kMagic.size()) != kMagic) {
    const bool is_safetensors = file.size() > 8 && file[7] == std::byte{0} && file[8] == std::byte{'{'};
    require(!is_safetensors, "this is a safetensors file, not GGUF; give the folder that holds it and its config.json");
    fail("this is not a GGUF file: it does not start with \"GGUF\"");
  }
  const auto version = cursor.read<uint32_t>();
  require(version == 0 || version % 0x10000 != 0, "this GGUF file is big-endian; use a little-endian one");
  require(version == 2 || version == 3, "this is GGUF version {}; versions 2 and 3 are supported", version);
}

template <class T>
Metadata::Value read_value_of(Cursor& cursor, bool is_array) {
  if (!is_array) return Metadata::Value(std::in_place_type<T>, cursor.read<T>());
  constexpr size_t kLeastBytes = std::is_same_v<T, std::string> ? sizeof(uint64_t) : sizeof(T);
  const size_t count = cursor.read_count("elements", kMaxArrayLength, kLeastBytes);
  std::vector<T> array;
  array.reserve(count);  // which touches no memory, should the count be wrong
  for (size_t i = 0; i < count; ++i) array.push_back(cursor.read<T>());
  return array;
}

template <size_t... kIndex>
constexpr auto make_value_readers(std::index_sequence<kIndex...> /*indices*/) {
  std::array<Metadata::Value (*)(Cursor&, bool), kScalarTypes + 1> by_id{};
  ((by_id[id_of_scalar(kIndex)] = read_value_of<std::variant_alternative_t<kIndex, Metadata::Value>>), ...);
  return by_id;
}

Metadata::Value read_value(Cursor& cursor) {
  static constexpr auto kReaders = make_value_readers(std::make_index_sequence<kScalarTypes>());
  auto id = cursor.read<uint32_t>();
  const bool is_array = id == kArrayId;
  if (is_array) id = cursor.read<uint32_t>();
  require(id != kArrayId, "{} holds an array of arrays, which is not supported", cursor.place());
  require(id < kReaders.size(), "{} has the unknown value type {}", cursor.place(), id);
  return kReaders[id](cursor, is_array);
}

Metadata read_metadata(Cursor& cursor, size_t keys) {
  Metadata metadata;
  for (size_t index = 0; index < keys; ++index) {
    cursor.enter(fmt::format("key number {}", index + 1));
    std::string key = cursor.read_name();
    cursor.enter("key " + printable(key));
    require(metadata.find(key) == nullptr, "{} appears twice", cursor.place());
    metadata.set(std::move(key), read_value(cursor));
  }
  return metadata;
}

// GGUF's tensor types that `Type` lacks.
std::string foreign_type_name(uint32_t id) {
  constexpr std::array<std::pair<uint32_t, std::string_view>, 13> kNames{{{9, "Q8_1"},
                                                                          {15, "Q8_K"},
                                                                          {24, "I8"},
                                                                          {25, "I16"},
                                                                          {27, "I64"},
                                                                          {28, "F64"},
                                                                          {31, "Q4_0_4_4"},
                                                                          {32, "Q4_0_4_8"},
                                                                          {33, "Q4_0_8_8"},
                                                                          {36, "IQ4_NL_4_4"},
                                                                          {37, "IQ4_NL_4_8"},
                                                                          {38, "IQ4_NL_8_8"},
                                                                          {43, "F8_E4M3"}}};
  for (const auto& [known, name] : kNames) {
    if (known == id) return std::string(name);
  }
  return fmt::format("number {}", id);
}

Type read_type(Cursor& cursor) {
  const auto id = cursor.read<uint32_t>();
  if (const std::optional<Type> type = type_from_id(id)) return *type;
  std::string supported;
  for (const TypeInfo& info : all_types()) supported.append(supported.empty() ? "" : ", ").append(info.name);
  fail("{} has type {}, which is not supported; use a file whose types are among {}", cursor.place(),
       foreign_type_name(id), supported);
}

// All but its offset, which follows.
HostTensor read_tensor(Cursor& cursor, size_t index) {
  cursor.enter(fmt::format("tensor number {}", index + 1));
  HostTensor tensor{.name = cursor.read_name()};
  cursor.enter("tensor " + printable(tensor.name));
  const auto rank = cursor.read<uint32_t>();
  require(rank <= kMaxDims, "{} has {} dimensions, and the limit is {}", cursor.place(), rank, kMaxDims);
  std::array<uint64_t, kMaxDims> extents{1, 1, 1, 1};
  for (uint32_t axis = 0; axis < rank; ++axis) extents[axis] = cursor.read<uint64_t>();
  tensor.type = read_type(cursor);
  tensor.shape = validation::checked_shape(tensor.name, tensor.type, extents);
  return tensor;
}

}  // namespace

size_t alignment(const Metadata& metadata) {
  const int64_t bytes = metadata.integer("general.alignment").value_or(32);
  require(bytes > 0 && bytes <= kMaxAlignment && std::has_single_bit(static_cast<uint64_t>(bytes)),
          "general.alignment is {}, but must be a power of two up to {}", bytes, kMaxAlignment);
  return static_cast<size_t>(bytes);
}

ModelFile parse(std::span<const std::byte> bytes) {
  Cursor cursor(bytes);
  read_signature(cursor, bytes);
  const size_t tensors = cursor.read_count("tensors", validation::kMaxTensors, 1);
  const size_t keys = cursor.read_count("keys", kMaxKeys, 1);
  ModelFile file{.metadata = read_metadata(cursor, keys)};
  const size_t align = alignment(file.metadata);

  std::vector<uint64_t> offsets;
  for (size_t index = 0; index < tensors; ++index) {
    file.tensors.push_back(read_tensor(cursor, index));
    offsets.push_back(cursor.read<uint64_t>());
    require(offsets.back() % align == 0, "{} has the offset {}, which is not a multiple of the alignment, {}",
            cursor.place(), offsets.back(), align);
  }
  const size_t data_start = round_up(cursor.position(), align);
  for (size_t index = 0; index < tensors; ++index) {
    file.tensors[index].bytes = validation::locate(file.tensors[index], bytes, data_start, offsets[index]);
  }
  validation::require_disjoint(file.tensors);
  return file;
}

}  // namespace wayra::gguf
