#include "device/registry.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>

#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"
#include "base/ascii.h"
#include "base/error.h"

namespace wayra {
namespace {

// The program, or the shared library, that holds this code.
std::filesystem::path own_file() {
  Dl_info symbol;
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_file), &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  return std::filesystem::canonical(object != nullptr && *object->l_name != 0 ? object->l_name : "/proc/self/exe");
}

std::filesystem::path& program_folder() {
  static std::filesystem::path folder;
  return folder;
}

// A module is never unloaded: its devices, and the exceptions it throws, may outlive any caller.
const Backend* load_module(std::string_view name) {
  const auto path = own_file().parent_path().parent_path() / "lib" / fmt::format("libwayra-{}.so", name);
  require(std::filesystem::exists(path), "not in this build: there is no {}", path.string());
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, "wayra_backend") : nullptr;
  if (entry == nullptr) fail("{}", dlerror());
  if (void* keep = dlsym(module, "wayra_keep_programs_in"))
    reinterpret_cast<void (*)(const char*)>(keep)(program_folder().c_str());
  return reinterpret_cast<const Backend* (*)()>(entry)();
}

// Whether the kernel offers any GPU. Loading a portable API's drivers to ask them takes up to a second.
bool has_gpu() {
  constexpr std::array kNodes{"/dev/dri", "/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/mali0", "/dev/kgsl-3d0"};
  return std::ranges::any_of(kNodes, [](const char* node) { return access(node, F_OK) == 0; });
}

struct Entry {
  std::string_view name;
  const Backend* (*load)();
  bool portable = false;
};

// The fastest first. Each back end numbers its own devices that way too.
constexpr std::array kBackends{
    Entry{"cuda", [] { return load_module("cuda"); }},
    Entry{"vulkan", [] { return load_module("vulkan"); }, true},
    Entry{"opencl", [] { return load_module("opencl"); }, true},
    Entry{"sycl", [] { return load_module("sycl"); }, true},
    Entry{"cpu", [] { return &cpu_backend(); }},
    Entry{"reference", reference_backend},
};

struct Probe {
  const Backend* backend = nullptr;
  int devices = 0;
  std::string reason;  // why there are none
};

Probe probe(const Entry& entry) {
  try {
    const Backend* backend = entry.load();
    return {backend, backend->count_devices(), "no device was found"};
  } catch (const std::runtime_error& error) {
    return {.reason = error.what()};
  }
}

std::string backend_names() {
  std::string names;
  for (const Entry& entry : kBackends) names += fmt::format("{}{}", names.empty() ? "" : ", ", entry.name);
  return names;
}

std::unique_ptr<Device> open_fastest(const DeviceOptions& options) {
  for (const Entry& entry : kBackends) {
    if (entry.portable && !has_gpu()) continue;
    const Probe found = probe(entry);
    if (found.devices == 0) continue;
    try {
      if (auto device = found.backend->open(0, options); !device->info().software) return device;
    } catch (const Error&) {
      // A GPU that only draws the desktop may be too old to compute, which `wayra devices` explains.
      if (!entry.portable || options.subgroup_width != 0) throw;
    }
  }
  fail("no device is available");
}

}  // namespace

std::unique_ptr<Device> open_device(std::string_view name, const DeviceOptions& options) {
  if (name.empty()) return open_fastest(options);

  const std::string_view family = name.substr(0, name.find_last_not_of("0123456789") + 1);
  const auto* entry =
      std::ranges::find_if(kBackends, [&](const Entry& known) { return equal_ignoring_case(known.name, family); });
  require(entry != kBackends.end(), "unknown device '{}'; use one of {}, with an optional index", name,
          backend_names());

  const Probe found = probe(*entry);
  require(found.devices > 0, "device {} is not available: {}", name, found.reason);
  int index = 0;
  const auto parsed = std::from_chars(name.data() + family.size(), name.data() + name.size(), index);
  require(parsed.ec != std::errc::result_out_of_range && index < found.devices,
          "there is no device {}; the last is {}{}", name, entry->name, found.devices - 1);
  return found.backend->open(index, options);
}

void keep_programs_in(const std::filesystem::path& folder) { program_folder() = folder; }

DeviceSurvey survey_devices() {
  DeviceSurvey survey;
  for (const Entry& entry : kBackends) {
    const Probe found = probe(entry);
    if (found.devices == 0) survey.unavailable.push_back(fmt::format("{}: {}", entry.name, found.reason));
    for (int index = 0; index < found.devices; ++index) {
      try {
        survey.devices.push_back(found.backend->open(index, {})->info());
      } catch (const std::runtime_error& error) {
        survey.unavailable.push_back(fmt::format("{}{}: {}", entry.name, index, error.what()));
      }
    }
  }
  std::ranges::stable_partition(survey.devices, [](const DeviceInfo& device) { return !device.software; });
  return survey;
}

}  // namespace wayra
