#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "models/model.h"
#include "models/placement.h"

namespace wayra {

struct CacheTypes {
  Type keys = Type::F16;
  Type values = Type::F16;
};

// How much every layer keeps, whichever kind it is.
struct CacheSizes {
  CacheTypes types;
  int64_t pages = 0;
  int64_t window_pages = 0;  // with 0, windowed layers keep `pages` like the others
  int64_t state_slots = 0;
};

int widest_window(const ModelInfo& model);  // 0 if no layer has one
bool is_recurrent(const ModelInfo& model);

// Of device memory. Both throw an Error if the heads cannot be kept in those types.
size_t cache_bytes(const LayerMemory& layer, const CacheSizes& sizes);
size_t cache_bytes(const ModelInfo& model, const CacheSizes& sizes);

// On the device that holds those weights of the model.
std::unique_ptr<Buffer> allocate_beside(const WeightRole& role, const Model& model, Device& device, size_t bytes);

// The KV caches and recurrent states of a model's layers, each on its layer's device.
class LayerCaches {
 public:
  LayerCaches(const Model& model, Device& device, const CacheSizes& sizes);

  // Adds each layer's own tensors to the indices of a step: those of the full pages, or of the window pages.
  std::vector<Batch::Layer> layers(Graph& graph, const Batch::Layer& full, const Batch::Layer& windowed) const;

 private:
  const ModelInfo& model_;
  CacheSizes sizes_;
  std::vector<std::array<std::unique_ptr<Buffer>, 2>> buffers_;  // by layer; null for a part that it lacks
};

}  // namespace wayra
