#include "engine/layer_caches.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "device/device_group.h"

namespace wayra {
namespace {

bool has_window_pages(const LayerMemory& layer, const CacheSizes& sizes) {
  const auto* paged = std::get_if<PagedCache>(&layer);
  return paged != nullptr && paged->window > 0 && sizes.window_pages > 0;
}

std::optional<Layout> paged_part(Type type, const Shape& shape, const char* flag) {
  if (shape[0] == 0) return std::nullopt;
  require(shape[0] % type_info(type).block == 0,
          "a KV cache of type {} needs heads whose size is a multiple of {}, but this model's have {}; use {} f16",
          type, type_info(type).block, shape[0], flag);
  return Layout::dense(type, shape);
}

// Keys and values, or the states of the convolution and of the delta rule.
std::array<std::optional<Layout>, 2> parts_of(const LayerMemory& layer, const CacheSizes& sizes) {
  if (const auto* paged = std::get_if<PagedCache>(&layer)) {
    const int64_t pages = has_window_pages(layer, sizes) ? sizes.window_pages : sizes.pages;
    return {paged_part(sizes.types.keys, paged->keys(pages), "-ctk"),
            paged_part(sizes.types.values, paged->values(pages), "-ctv")};
  }
  if (const auto* state = std::get_if<RecurrentState>(&layer)) {
    const auto& [convolution, delta] = *state;
    return {Layout::dense(Type::F32, {convolution[0], convolution[1], sizes.state_slots}),
            Layout::dense(Type::F32, {delta[0], delta[1], delta[2], sizes.state_slots})};
  }
  return {};
}

}  // namespace

int widest_window(const ModelInfo& model) {
  int widest = 0;
  for (const LayerMemory& layer : model.layers) {
    if (const auto* paged = std::get_if<PagedCache>(&layer)) widest = std::max(widest, paged->window);
  }
  return widest;
}

bool is_recurrent(const ModelInfo& model) {
  return std::ranges::any_of(model.layers,
                             [](const LayerMemory& layer) { return std::holds_alternative<RecurrentState>(layer); });
}

size_t cache_bytes(const LayerMemory& layer, const CacheSizes& sizes) {
  size_t bytes = 0;
  for (const std::optional<Layout>& part : parts_of(layer, sizes))
    bytes += part ? byte_size(part->type, part->shape) : 0;
  return bytes;
}

size_t cache_bytes(const ModelInfo& model, const CacheSizes& sizes) {
  size_t bytes = 0;
  for (const LayerMemory& layer : model.layers) bytes += cache_bytes(layer, sizes);
  return bytes;
}

std::unique_ptr<Buffer> allocate_beside(const WeightRole& role, const Model& model, Device& device, size_t bytes) {
  const Placement* placement = model.placement();
  return placement != nullptr ? placement->devices->allocate_on(placement->member_of(role), bytes)
                              : device.allocate(bytes);
}

LayerCaches::LayerCaches(const Model& model, Device& device, const CacheSizes& sizes)
    : model_(model.info()), sizes_(sizes), buffers_(model_.layers.size()) {
  for (size_t layer = 0; layer < buffers_.size(); ++layer) {
    const auto parts = parts_of(model_.layers[layer], sizes);
    for (size_t index = 0; index < parts.size(); ++index) {
      const std::optional<Layout>& part = parts[index];
      if (!part) continue;
      const WeightRole role{WeightRole::Kind::layer, layer};
      buffers_[layer][index] = allocate_beside(role, model, device, byte_size(part->type, part->shape));
    }
  }
}

std::vector<Batch::Layer> LayerCaches::layers(Graph& graph, const Batch::Layer& full,
                                              const Batch::Layer& windowed) const {
  std::vector<Batch::Layer> layers;
  layers.reserve(buffers_.size());
  for (const LayerMemory& memory : model_.layers) {
    if (const auto* borrowed = std::get_if<BorrowedCache>(&memory)) {
      layers.push_back(layers.at(borrowed->layer));
      continue;
    }
    const auto& buffers = buffers_[layers.size()];
    const auto parts = parts_of(memory, sizes_);
    const auto tensor = [&](size_t index) {
      const auto& part = parts[index];
      return part ? graph.external(*buffers[index], part->type, part->shape) : Tensor{};
    };
    Batch::Layer& layer = layers.emplace_back(has_window_pages(memory, sizes_) ? windowed : full);
    const bool paged = std::holds_alternative<PagedCache>(memory);
    (paged ? layer.keys : layer.convolution_states) = tensor(0);
    (paged ? layer.values : layer.states) = tensor(1);
  }
  return layers;
}

}  // namespace wayra
