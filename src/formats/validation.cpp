#include "formats/validation.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/ascii.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/printable.h"

namespace wayra::validation {
namespace {

struct Lookalike {
  std::string_view start;  // in lower case
  std::string_view message;
};

constexpr std::string_view kWebPage =
    "this is a web page, not a model; download the file itself, not the page about it";
constexpr std::string_view kOldGgml = "this is a GGML file from before GGUF; download a GGUF file of the model";
constexpr std::array kLookalikes{
    Lookalike{"version https://git-lfs",
              "this is a Git LFS pointer, not a model; run `git lfs pull` to fetch the model"},
    Lookalike{"<!doctype", kWebPage},
    Lookalike{"<html", kWebPage},
    Lookalike{"<?xml", "this is XML, probably a server's error message, not a model; download the file again"},
    Lookalike{"{\"", "this is JSON, not a model; if it was downloaded, it is probably a server's error message"},
    Lookalike{"pk\x03\x04", "this is a zip archive or a PyTorch checkpoint; use a GGUF file or safetensors"},
    Lookalike{"tjgg", kOldGgml},
    Lookalike{"fmgg", kOldGgml},
    Lookalike{"lmgg", kOldGgml},
};

}  // namespace

void refuse_lookalike(std::span<const std::byte> bytes) {
  require(!bytes.empty(), "the file is empty; the download probably failed");
  std::string start(reinterpret_cast<const char*>(bytes.data()), std::min<size_t>(bytes.size(), 256));
  start.erase(0, start.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  start = lower_case(start);
  for (const Lookalike& lookalike : kLookalikes) require(!start.starts_with(lookalike.start), "{}", lookalike.message);
}

std::span<const std::byte> locate(const HostTensor& tensor, std::span<const std::byte> file, uint64_t data_start,
                                  uint64_t offset) {
  // With offsets and sizes bounded, their sum cannot wrap.
  constexpr uint64_t kMaxOffset = uint64_t{1} << 62;
  if (offset > kMaxOffset) fail("tensor {} has the impossible offset {}", printable(tensor.name), offset);
  const size_t size = byte_size(tensor.type, tensor.shape);
  const uint64_t end = data_start + offset + size;
  if (end > file.size()) {
    fail("tensor {} ends at byte {} but the file has {}; the download is probably incomplete", printable(tensor.name),
         fmt::group_digits(end), fmt::group_digits(file.size()));
  }
  return file.subspan(data_start + offset, size);
}

Shape checked_shape(std::string_view name, Type type, std::span<const uint64_t> extents) {
  Shape shape;
  uint64_t elements = 1;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] == 0) fail("tensor {} has an extent of 0", printable(name));
    if (extents[axis] > kMaxElements / elements) fail("tensor {} has more than 2^48 elements", printable(name));
    elements *= extents[axis];
    shape[axis] = static_cast<int64_t>(extents[axis]);
  }
  const int block = type_info(type).block;
  if (shape[0] % block != 0) {
    fail("tensor {} has rows of {} values, but {} needs a multiple of {}", printable(name), shape[0], type, block);
  }
  return shape;
}

void require_disjoint(const std::vector<HostTensor>& tensors) {
  std::multimap<const std::byte*, const HostTensor*> by_start;
  for (const HostTensor& tensor : tensors) by_start.emplace(tensor.bytes.data(), &tensor);
  const HostTensor* previous = nullptr;
  for (const auto& [start, tensor] : by_start) {
    if (previous && start < previous->bytes.data() + previous->bytes.size()) {
      fail("tensors {} and {} overlap", printable(previous->name), printable(tensor->name));
    }
    previous = tensor;
  }
}

void require_unique_names(const std::vector<HostTensor>& tensors, std::string_view source) {
  std::set<std::string_view> names;
  for (const HostTensor& tensor : tensors) {
    if (!names.insert(tensor.name).second) fail("{}: two tensors are named {}", source, printable(tensor.name));
  }
}

ModelFile map_and_parse(const std::filesystem::path& path, ModelFile (*parse)(std::span<const std::byte>)) {
  const auto mapping = std::make_shared<const MappedFile>(path);
  ModelFile file;
  try {
    file = parse(mapping->bytes());
  } catch (const Error& error) {
    fail("{}: {}", path.native(), error.what());
  }
  file.source = path.string();
  for (HostTensor& tensor : file.tensors) {
    tensor.owner = mapping;
    tensor.mapped = true;
  }
  return file;
}

}  // namespace wayra::validation
