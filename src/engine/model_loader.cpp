#include "engine/model_loader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "device/registry.h"
#include "engine/memory_plan.h"

namespace wayra {
namespace {

// "0-7", of the layers for which `holds` is true. They are adjacent.
std::string range_of(size_t layers, const std::function<bool(size_t)>& holds) {
  std::vector<size_t> held;
  for (size_t layer = 0; layer < layers; ++layer) {
    if (holds(layer)) held.push_back(layer);
  }
  return held.empty() ? "" : fmt::format("{}-{}", held.front(), held.back());
}

}  // namespace

ModelLoader::ModelLoader(LoaderOptions options) : options_(std::move(options)) {
  options_.device.threads = std::max(options_.device.threads, 0);  // llama.cpp's default is -1
  for (const auto& [path, scale] : options_.adapters) adapters_.push_back({read_gguf(path), scale});
  placement_ = {
      .members = {}, .gpu_layers = options_.split.gpu_layers, .cpu_expert_layers = options_.split.cpu_expert_layers};

  std::vector<std::unique_ptr<Device>> devices = open_devices();
  std::vector<double>& shares = options_.split.shares;
  shares.resize(devices.size());
  const GroupOptions group{options_.device, [this](const std::string& text) { note(text); }};
  const bool shared_out = std::ranges::max(shares) > 0;
  for (size_t place = 0; place < devices.size(); ++place) {
    if (shared_out && shares[place] == 0) continue;
    if (shared_out) placement_.shares.push_back(shares[place]);
    const int member = group_ ? group_->add(std::move(devices[place])) : 0;
    if (member == 0) group_.emplace(std::move(devices[place]), group);
    placement_.members.push_back(limited(member, place));
  }
  if (!family_.empty() && !shared_out && !options_.split.single)
    placement_.add_member = [this] { return add_sibling(); };
}

void ModelLoader::note(const std::string& text) const { options_.log("note: " + text); }

std::vector<std::unique_ptr<Device>> ModelLoader::open_devices() {
  std::vector<std::unique_ptr<Device>> devices;
  devices.reserve(options_.split.devices.size());
  for (const std::string& name : options_.split.devices) devices.push_back(open_device(name, options_.device));
  if (!devices.empty()) return devices;

  devices.push_back(open_device("", options_.device));
  const std::string name = devices[0]->info().name;
  if (name == "cpu") {
    if (options_.split.gpu_layers > 0) note("-ngl asks for a GPU, but none was found; `wayra devices` says why");
    return devices;
  }
  family_ = name.substr(0, name.find_last_not_of("0123456789") + 1);
  if (options_.split.shares.empty()) {
    const std::string main = fmt::format("{}{}", family_, options_.split.main_device);
    if (options_.split.main_device > 0 && main != name) devices[0] = open_device(main, options_.device);
    return devices;
  }
  // As in llama.cpp, shares beyond the devices that there are do not count.
  while (devices.size() < options_.split.shares.size()) {
    std::unique_ptr<Device> next = open_sibling(static_cast<int>(devices.size()));
    if (!next) break;
    devices.push_back(std::move(next));
  }
  return devices;
}

// Null if there is no such GPU.
std::unique_ptr<Device> ModelLoader::open_sibling(int index) const {
  try {
    std::unique_ptr<Device> device = open_device(fmt::format("{}{}", family_, index), options_.device);
    return device->info().software ? nullptr : std::move(device);
  } catch (const Error&) {
    return nullptr;
  }
}

std::optional<int> ModelLoader::add_sibling() {
  if (fmt::format("{}{}", family_, next_sibling_) == group_->info(0).name) ++next_sibling_;
  std::unique_ptr<Device> device = open_sibling(next_sibling_);
  if (!device) return std::nullopt;
  return limited(group_->add(std::move(device)), next_sibling_++);
}

int ModelLoader::limited(int member, size_t place) {
  const std::vector<double>& limits = options_.split.mebibytes;
  if (!limits.empty() && group_->info(member).name != "cpu") {
    group_->limit_memory(member, static_cast<size_t>(limits[std::min(place, limits.size() - 1)] * (1 << 20)));
  }
  return member;
}

std::unique_ptr<Model> ModelLoader::load_draft(const ModelFile& file) {
  return load_model(file, *group_, options_.begin_job("loading the draft model"));
}

std::unique_ptr<Model> ModelLoader::load(const ModelFile& file, const EngineOptions& wanted) {
  const Placement placement = plan_placement(file, *group_, placement_, wanted);
  weight_bytes_.assign(group_->size(), 0);
  for (const HostTensor& tensor : file.tensors) weight_bytes_[placement.member_of(tensor.name)] += tensor.bytes.size();
  const auto is_read_often = [&](const std::string& name) {
    return WeightRole::of(name, placement.tied).kind != WeightRole::Kind::table;
  };
  if (const auto count = std::ranges::count_if(placement.in_place, is_read_often); count > 0) {
    note(fmt::format("the host's memory is short, so {} matrices are read from the file as needed, which is slower",
                     count));
  }
  const std::string job = fmt::format("loading on {}", group_->info(0).name);
  return load_model(file, placement, adapters_, options_.begin_job(job));
}

std::string ModelLoader::describe(const Model& model, int member) const {
  if (member >= std::ssize(weight_bytes_) || weight_bytes_[member] == 0) return "";
  const Placement& at = *model.placement();
  const std::string weights = fmt::format("{} of weights", in_binary_units(weight_bytes_[member]));
  if (std::ranges::count(weight_bytes_, 0) + 1 == std::ssize(weight_bytes_)) return "all layers; " + weights;
  const auto range = [&](bool layer_here, bool experts_here) {
    return range_of(at.layers.size(), [&](size_t layer) {
      return (at.layers[layer] == member) == layer_here && (at.experts[layer] == member) == experts_here;
    });
  };
  std::vector<std::string> parts;
  if (at.tables == member && !at.tied) parts.emplace_back("embeddings");
  if (const std::string part = range(true, false); !part.empty())
    parts.push_back("layers " + part + " but for their experts");
  if (const std::string part = range(true, true); !part.empty()) parts.push_back("layers " + part);
  if (const std::string part = range(false, true); !part.empty()) parts.push_back("the experts of layers " + part);
  if (at.output == member) parts.emplace_back("output");
  return fmt::format("{}; {}", parts.empty() ? "embeddings" : fmt::to_string(fmt::join(parts, ", ")), weights);
}

EngineOptions ModelLoader::fit(const Model& model, const EngineOptions& wanted) {
  const int64_t trained = model.info().trained_context;
  if (wanted.context > trained && !model.info().learned_positions) {
    options_.log(
        fmt::format("warning: the model was trained on a context of {} tokens, less than {}", trained, wanted.context));
  }
  const MemoryPlan plan = plan_memory(model, *group_, wanted);
  for (int member = 0; member < std::ssize(plan.cache_bytes); ++member) {
    const std::string held = describe(model, member);
    if (held.empty()) continue;
    options_.log(fmt::format("{}: {}, {} of cache, up to {} of working buffers", group_->info(member).name, held,
                             in_binary_units(plan.cache_bytes[member]), in_binary_units(plan.working_bytes)));
  }
  if (wanted.context == 0 && plan.options.context < trained) {
    note(fmt::format("the context is {} tokens, not the model's {}, to fit the memory of {}; -c sets it",
                     plan.options.context, trained, group_->info().name));
  }
  return plan.options;
}

}  // namespace wayra
