#include "engine/placement_plan.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.h"
#include "engine/memory_plan.h"

namespace wayra {
namespace {

using Kind = WeightRole::Kind;

// Layers leave a GPU only for a context shorter than this, and for fewer sequences than these.
constexpr int kLeastContext = 4096;
constexpr int kLeastSequences = 4;

// Stands for the CPU until something is known to go there.
constexpr int kSpilled = -1;

// How much goes to the CPU. Layers are counted from the first, with the output as the last.
struct Spill {
  bool tables = false;
  int experts = 0;
  int layers = 0;
};

struct Bytes {
  double weights = 0, cache = 0;

  double all() const { return weights + cache; }
};

bool is_matrix(const HostTensor& tensor) {
  return tensor.shape.rank() > 1 && tensor.type != Type::I32 && tensor.name.ends_with(".weight");
}

// For each type, the bytes in the device's own layout for one in the file.
std::map<Type, double> measure_growth(const ModelFile& file, Device& device) {
  constexpr int64_t kSampleRows = 128;
  std::map<Type, const HostTensor*> largest;
  for (const HostTensor& tensor : file.tensors) {
    if (!is_matrix(tensor)) continue;
    const HostTensor*& known = largest[tensor.type];
    if (known == nullptr || known->bytes.size() < tensor.bytes.size()) known = &tensor;
  }
  std::map<Type, double> growth;
  for (const auto& [type, tensor] : largest) {
    HostTensor sample = *tensor;
    sample.shape = {tensor->shape[0], std::min(tensor->shape[1], kSampleRows)};
    sample.bytes = sample.bytes.first(byte_size(type, sample.shape));
    growth[type] = static_cast<double>(device.load_weight(sample)->bytes()) / static_cast<double>(sample.bytes.size());
  }
  return growth;
}

// A generous guess, back ends' workspaces included. They can be measured only once the weights are loaded.
double estimate_working_bytes(const ModelFile& file, const ModelInfo& model, const RunnerOptions& sizes, int chunk) {
  constexpr double kLiveActivations = 3;
  const int64_t used = file.metadata.integer(model.architecture + ".expert_used_count").value_or(1);
  int64_t widest = 0;
  for (const HostTensor& tensor : file.tensors) {
    const Kind kind = WeightRole::of(tensor.name, false).kind;
    if (kind != Kind::layer && kind != Kind::experts) continue;
    const int64_t copies = kind == Kind::experts ? std::clamp<int64_t>(used, 1, tensor.shape[2]) : 1;
    widest = std::max(widest, (tensor.shape[0] + tensor.shape[1]) * copies);
  }
  const int64_t logits = 3 * model.vocabulary * std::max(sizes.max_sequences, sizes.max_outputs);
  return (kLiveActivations * static_cast<double>(widest * sizes.max_tokens(chunk)) + static_cast<double>(logits)) *
         sizeof(float);
}

class PlacementPlanner {
 public:
  PlacementPlanner(const ModelFile& file, DeviceGroup& devices, PlacementOptions options, EngineOptions wanted)
      : file_(file), devices_(devices), options_(std::move(options)), model_(describe_model(file)) {
    const auto has_output = [](const HostTensor& tensor) { return tensor.name == "output.weight"; };
    tied_ = !model_.encoder && std::ranges::none_of(file.tensors, has_output);
    if (wanted.context == 0)
      wanted.context = static_cast<int>(std::min<int64_t>(model_.trained_context, kLeastContext));
    if (wanted.max_sequences == 0) wanted.max_sequences = kLeastSequences;
    wanted.pages = std::max(wanted.pages, pages_for(wanted.context));
    const int chunk = devices.info().prefill_chunk;
    sizes_ = runner_options(model_, wanted, chunk);
    working_ = estimate_working_bytes(file, model_, sizes_, chunk);
    if (const Model* draft = wanted.speculation.draft) {
      draft_cache_ = static_cast<double>(cache_bytes(draft->info(), draft_runner_options(sizes_).cache_sizes()));
    }
    survey();
  }

  Placement plan() {
    const int layers = static_cast<int>(model_.layers.size());
    Spill spill{.experts = std::min(options_.cpu_expert_layers, layers),
                .layers = std::max(0, layers + 1 - options_.gpu_layers.value_or(layers + 1))};
    weigh({});
    if (model_.encoder) return finish(assign({}));
    // No layout is twice the size of its file's.
    if (!fits(assign(spill), 2)) weigh(measure_growth(file_, devices_));
    while (!fits(assign(spill)) && add_member()) {
    }
    spill.tables = !fits(assign(spill)) || spill.layers > 0 || (spill.experts > 0 && has_experts());
    if (options_.gpu_layers) require_room_for_weights(assign(spill));
    while (!options_.gpu_layers && spill.layers <= layers && !fits(assign(spill))) {
      ++(spill.experts < layers && has_experts() ? spill.experts : spill.layers);
    }
    return finish(assign(spill));
  }

 private:
  bool has_experts() const {
    return std::ranges::any_of(experts_, [](double bytes) { return bytes > 0; });
  }

  void survey() {
    infos_.clear();
    for (const int member : options_.members) infos_.push_back(devices_.info(member));
  }

  bool add_member() {
    const std::optional<int> member = options_.add_member ? options_.add_member() : std::nullopt;
    if (!member) return false;
    options_.members.push_back(*member);
    survey();
    return true;
  }

  void weigh(const std::map<Type, double>& growth) {
    const size_t count = model_.layers.size();
    layers_.assign(count + 1, {});
    experts_.assign(count + 1, 0);
    tables_ = vectors_ = 0;
    for (size_t layer = 0; layer < count; ++layer) {
      layers_[layer].cache = static_cast<double>(cache_bytes(model_.layers[layer], sizes_.cache_sizes()));
    }
    for (const HostTensor& tensor : file_.tensors) {
      const auto [kind, layer] = WeightRole::of(tensor.name, tied_);
      if (layer >= count) continue;  // the family leaves it out
      if (!is_matrix(tensor)) {
        vectors_ += static_cast<double>(byte_size(Type::F32, tensor.shape));
        continue;
      }
      const double bytes = static_cast<double>(tensor.bytes.size()) * (growth.empty() ? 1 : growth.at(tensor.type));
      if (kind == Kind::table) tables_ += bytes;
      if (kind == Kind::experts) experts_[layer] += bytes;
      if (kind == Kind::layer) layers_[layer].weights += bytes;
      if (kind == Kind::output) layers_.back().weights += bytes;
    }
  }

  // For the weights and caches of layers, by the place of a member in the options.
  double room(size_t index) const {
    const DeviceInfo& info = infos_[index];
    const double taken =
        working_ + vectors_ + static_cast<double>(margin_bytes(info)) + (index == 0 ? draft_cache_ : 0);
    return std::max(0.0, static_cast<double>(info.free_bytes) - taken);
  }

  // The place in the options of each layer's member. Shares go by the count of layers, as in llama.cpp.
  std::vector<size_t> deal(const Spill& spill) const {
    const bool counts = !options_.shares.empty();
    std::vector<double> bounds = options_.shares;
    bounds.resize(infos_.size());
    for (size_t index = 0; index < bounds.size() && !counts; ++index) bounds[index] = room(index);
    std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
    const auto size = [&](int layer) {
      return counts ? 1 : layers_[layer].all() + (layer < spill.experts ? 0 : experts_[layer]);
    };
    double total = 0;
    for (int layer = spill.layers; layer < std::ssize(layers_); ++layer) total += size(layer);
    std::vector<size_t> places;
    double before = 0;
    for (int layer = spill.layers; layer < std::ssize(layers_); before += size(layer++)) {
      const double point = (counts ? before : before + size(layer) / 2) * bounds.back() / total;
      places.push_back(std::upper_bound(bounds.begin(), bounds.end() - 1, point) - bounds.begin());
    }
    return places;
  }

  Placement assign(const Spill& spill) const {
    Placement placement{.devices = &devices_, .tied = tied_, .layers = std::vector(spill.layers, kSpilled)};
    for (const size_t place : deal(spill)) placement.layers.push_back(options_.members[place]);
    placement.tables = spill.tables ? kSpilled : placement.layers.front();
    placement.output = placement.layers.back();
    placement.layers.pop_back();
    placement.experts = placement.layers;
    if (has_experts()) std::fill_n(placement.experts.begin(), spill.experts, kSpilled);
    return placement;
  }

  Bytes bytes_on(const Placement& placement, int member) const {
    Bytes bytes{(placement.tables == member ? tables_ : 0) + (placement.output == member ? layers_.back().weights : 0)};
    for (size_t layer = 0; layer < placement.layers.size(); ++layer) {
      if (placement.experts[layer] == member) bytes.weights += experts_[layer];
      if (placement.layers[layer] != member) continue;
      bytes.weights += layers_[layer].weights;
      bytes.cache += layers_[layer].cache;
    }
    return bytes;
  }

  // The CPU always has room, since it can read weights from their file.
  bool fits(const Placement& placement, double growth = 1) const {
    for (size_t index = 0; index < infos_.size(); ++index) {
      const Bytes bytes = bytes_on(placement, options_.members[index]);
      if (infos_[index].name != "cpu" && bytes.weights * growth + bytes.cache > room(index)) return false;
    }
    return true;
  }

  void require_room_for_weights(const Placement& placement) const {
    for (size_t index = 0; index < infos_.size(); ++index) {
      const auto bytes = static_cast<size_t>(bytes_on(placement, options_.members[index]).weights);
      const DeviceInfo& info = infos_[index];
      require(info.name == "cpu" || bytes <= info.free_bytes,
              "-ngl puts {} MiB of weights on {}, which has {} MiB of memory free; leave -ngl out, and what does not "
              "fit goes to the CPU",
              ceil_div<size_t>(bytes, 1 << 20), info.name, info.free_bytes >> 20);
    }
  }

  Placement finish(Placement placement) {
    const auto settle = [&](int& member) {
      if (member == kSpilled) member = devices_.cpu();
    };
    // Where there is no table to hold, the CPU is not needed for one.
    if (tables_ == 0) placement.tables = placement.layers.front();
    settle(placement.tables);
    settle(placement.output);
    std::ranges::for_each(placement.layers, settle);
    std::ranges::for_each(placement.experts, settle);
    for (int member = 0; member < devices_.size(); ++member) {
      if (const DeviceInfo info = devices_.info(member); info.name == "cpu") choose_in_place(placement, member, info);
    }
    return placement;
  }

  // Tables always, as few of their rows are ever read. Then experts, of which the page cache keeps the busiest.
  void choose_in_place(Placement& placement, int cpu, const DeviceInfo& info) const {
    constexpr double kUsableShare = 0.9;
    double excess = bytes_on(placement, cpu).all() + working_ - kUsableShare * static_cast<double>(info.free_bytes);
    for (const Kind kind : {Kind::table, Kind::experts, Kind::layer, Kind::output}) {
      for (const HostTensor& tensor : file_.tensors) {
        const WeightRole role = WeightRole::of(tensor.name, tied_);
        if (role.kind != kind || !tensor.mapped || !is_matrix(tensor) || placement.member_of(role) != cpu) continue;
        if (kind != Kind::table && excess <= 0) return;
        placement.in_place.insert(tensor.name);
        excess -= static_cast<double>(tensor.bytes.size());
      }
    }
  }

  const ModelFile& file_;
  DeviceGroup& devices_;
  PlacementOptions options_;
  ModelInfo model_;
  bool tied_ = false;
  RunnerOptions sizes_;
  std::vector<DeviceInfo> infos_;  // of the options' members
  std::vector<Bytes> layers_;      // and the output
  std::vector<double> experts_;    // likewise
  double tables_ = 0, vectors_ = 0, working_ = 0, draft_cache_ = 0;
};

}  // namespace

Placement plan_placement(const ModelFile& file, DeviceGroup& devices, PlacementOptions options, EngineOptions wanted) {
  return PlacementPlanner(file, devices, std::move(options), wanted).plan();
}

}  // namespace wayra
