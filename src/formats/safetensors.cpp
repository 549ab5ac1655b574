#include "formats/safetensors.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/portable.h"
#include "base/printable.h"
#include "formats/json.h"
#include "formats/validation.h"

namespace wayra {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = uint64_t{32} << 20;  // real ones stay under 1 MiB
constexpr std::string_view kSingleFile = "model.safetensors";
constexpr std::string_view kIndexFile = "model.safetensors.index.json";

// A tensor as the header lists it.
struct Entry {
  std::string dtype;
  std::vector<uint64_t> extents;  // the innermost first
  uint64_t begin = 0, end = 0;
};

std::vector<uint64_t> read_counts(const std::string& name, const Json& entry, const char* field) {
  const auto array = entry.find(field);
  if (array == entry.end() || !array->is_array() ||
      !std::all_of(array->begin(), array->end(), [](const Json& item) { return item.is_number_unsigned(); })) {
    fail("tensor {} needs an array of whole numbers as its \"{}\"", printable(name), field);
  }
  return array->get<std::vector<uint64_t>>();
}

Entry read_entry(const std::string& name, const Json& entry) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) fail("tensor {} has no \"dtype\"", printable(name));
  const std::vector<uint64_t> shape = read_counts(name, entry, "shape");
  const std::vector<uint64_t> range = read_counts(name, entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) {
    fail("tensor {} needs a start and an end as its \"data_offsets\"", printable(name));
  }
  return {dtype->get<std::string>(), {shape.rbegin(), shape.rend()}, range[0], range[1]};
}

// Nothing for an entry that a HostTensor cannot describe.
std::optional<HostTensor> describe(const std::string& name, const Entry& entry) {
  const std::optional<Type> type = type_from_name(entry.dtype);
  if (!type || is_quantized(*type) || entry.extents.size() > kMaxDims) return std::nullopt;
  if (entry.begin == entry.end && std::ranges::count(entry.extents, 0) > 0) return std::nullopt;
  HostTensor tensor{.name = name, .type = *type, .shape = validation::checked_shape(name, *type, entry.extents)};
  if (const size_t size = byte_size(tensor.type, tensor.shape); size != entry.end - entry.begin) {
    fail("tensor {} has {} bytes, but its type and shape need {}", printable(name), entry.end - entry.begin, size);
  }
  return tensor;
}

std::string_view header_of(std::span<const std::byte> file) {
  constexpr size_t kStart = sizeof(uint64_t);
  const uint64_t length = file.size() < kStart ? UINT64_MAX : load_unaligned<uint64_t>(file.data());
  if (length > kMaxHeaderBytes) {
    validation::refuse_lookalike(file);
    fail("this is not a safetensors file, or its header is past the limit of {} MiB", kMaxHeaderBytes >> 20);
  }
  require(length <= file.size() - kStart,
          "the header ends at byte {} but the file has {}; the download is probably incomplete", kStart + length,
          file.size());
  return {reinterpret_cast<const char*>(file.data()) + kStart, length};
}

std::set<std::string> shards_in(const std::filesystem::path& folder) {
  if (std::filesystem::exists(folder / kSingleFile)) return {std::string(kSingleFile)};
  require(std::filesystem::exists(folder / kIndexFile), "{} holds neither {} nor {}; download the model's safetensors",
          folder.native(), kSingleFile, kIndexFile);
  return safetensors::listed_shards(folder / kIndexFile);
}

}  // namespace

std::set<std::string> safetensors::listed_shards(const std::filesystem::path& index_path) {
  const Json index = read_json_file(index_path);
  const auto map = index.find("weight_map");
  require(map != index.end() && map->is_object() && !map->empty(), "{} has no \"weight_map\"", index_path.native());
  std::set<std::string> shards;
  for (const Json& shard : *map) {
    require(shard.is_string(), "{}: \"weight_map\" must map tensors to file names", index_path.native());
    shards.insert(shard.get<std::string>());
  }
  // Only the name is checked: the hub's cache links every file to a blob outside the folder.
  for (const std::string& name : shards) {
    const bool is_plain = name.find('/') == std::string::npos && printable(name, name.size()) == name;
    require(is_plain && name.ends_with(".safetensors"), "{} lists {}, which is not a safetensors file in its folder",
            index_path.native(), printable(name));
  }
  return shards;
}

ModelFile safetensors::parse(std::span<const std::byte> bytes) {
  const std::string_view text = header_of(bytes);
  const Json header = parse_json(text, "the header");
  require(header.is_object(), "the header is not a JSON object");
  const size_t data_start = sizeof(uint64_t) + text.size();
  ModelFile file;
  uint64_t listed_bytes = 0;
  for (const auto& [name, value] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    const Entry entry = read_entry(name, value);
    listed_bytes += entry.end - entry.begin;
    if (std::optional<HostTensor> tensor = describe(name, entry)) {
      tensor->bytes = validation::locate(*tensor, bytes, data_start, entry.begin);
      file.tensors.push_back(std::move(*tensor));
    }
  }
  validation::require_disjoint(file.tensors);
  // The format allows no gaps. This also finds a name listed twice, of which JSON keeps only the last.
  require(listed_bytes == bytes.size() - data_start,
          "the header lists {} bytes of tensors but the file has {}; it is damaged, or the download is incomplete",
          listed_bytes, bytes.size() - data_start);
  return file;
}

std::map<std::string, safetensors::Bytes> safetensors::read_byte_tensors(const std::filesystem::path& folder) {
  std::map<std::string, Bytes> tensors;
  for (const std::string& shard : shards_in(folder)) {
    const auto mapping = std::make_shared<const MappedFile>(folder / shard);
    const std::string_view text = header_of(mapping->bytes());
    const std::span data = mapping->bytes().subspan(sizeof(uint64_t) + text.size());
    const Json header = parse_json(text, "the header");
    for (const auto& [name, value] : header.get_ref<const Json::object_t&>()) {
      if (name == "__metadata__") continue;
      const Entry entry = read_entry(name, value);
      if (entry.dtype != "U8" || entry.extents.size() > kMaxDims) continue;
      const Shape shape = validation::checked_shape(name, Type::F32, entry.extents);
      require(entry.end <= data.size() && std::cmp_equal(entry.end - entry.begin, shape.elements()),
              "{}: tensor {} does not lie within the file, or does not fit its shape", shard, printable(name));
      tensors[name] = {shape, data.subspan(entry.begin, entry.end - entry.begin), mapping};
    }
  }
  return tensors;
}

std::vector<HostTensor> read_safetensors(const std::filesystem::path& folder) {
  std::vector<HostTensor> tensors;
  for (const std::string& name : shards_in(folder)) {
    require(std::filesystem::exists(folder / name), "{}: the shard {} is missing; download it", folder.native(), name);
    ModelFile shard = validation::map_and_parse(folder / name, safetensors::parse);
    std::ranges::move(shard.tensors, std::back_inserter(tensors));
    require(tensors.size() <= validation::kMaxTensors, "{}: the shards pass the limit of {} tensors", folder.native(),
            validation::kMaxTensors);
  }
  validation::require_unique_names(tensors, folder.native());
  return tensors;
}

}  // namespace wayra
