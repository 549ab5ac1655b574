#include "wayra/type.h"

#include <algorithm>

#include "base/ascii.h"
#include "quant/formats.h"

namespace wayra {
namespace {

template <class... Formats>
constexpr auto describe(FormatList<Formats...> /*formats*/) {
  return std::array{TypeInfo{Type::F32, "F32", 1, 4}, TypeInfo{Type::F16, "F16", 1, 2},
                    TypeInfo{Type::BF16, "BF16", 1, 2}, TypeInfo{Type::I32, "I32", 1, 4},
                    TypeInfo{Formats::kType, Formats::kName, Formats::kAffine.block, Formats::kBytes}...};
}

constexpr auto kTypes = describe(BlockFormats{});

template <class Predicate>
std::optional<Type> find_type(Predicate matches) {
  const auto found = std::ranges::find_if(kTypes, matches);
  return found == kTypes.end() ? std::nullopt : std::optional(found->type);
}

}  // namespace

const TypeInfo& type_info(Type type) { return *std::ranges::find(kTypes, type, &TypeInfo::type); }

std::span<const TypeInfo> all_types() { return kTypes; }

std::optional<Type> type_from_id(uint32_t gguf_id) {
  return find_type([&](const TypeInfo& info) { return static_cast<uint32_t>(info.type) == gguf_id; });
}

std::optional<Type> type_from_name(std::string_view name) {
  return find_type([&](const TypeInfo& info) { return equal_ignoring_case(info.name, name); });
}

}  // namespace wayra
