#include <algorithm>

#include "device/device_group.h"
#include "engine/rig.h"
#include "file_helpers.h"

namespace wayra {
namespace {

constexpr Kinds kEveryKind{.window = 40, .recurrent = true};

Tokens generate(Device& device, const LoadWeight& load_weight = {}) {
  const TinyModel model(device, 0, kEveryKind, load_weight);
  Engine engine(model, device, {.context = 128, .cache_types = {Type::F32, Type::F32}});
  engine.submit(engine.open(), greedy(70, 6));
  Outcome outcome;
  while (engine.busy()) {
    for (const Event& event : engine.step()) outcome.add(event);
  }
  return outcome.tokens;
}

Tokens undivided() {
  FakeDevice device(false, 32);
  return generate(device);
}

TEST(DeviceGroup, TheCpuRunsWhatADeviceDeclinesAndTheUserIsToldOnce) {
  const Tokens expected = undivided();
  for (const Op& op : std::initializer_list<Op>{op::GetRows{}, op::MatMul{}, op::Norm{}, op::Binary{}, op::Attention{},
                                                op::CacheAppend{}, op::DeltaRule{}, op::Sample{}}) {
    auto device = std::make_unique<FakeDevice>(true, 32);
    device->declines = [&](const Step& step) {
      const auto* plain = std::get_if<step::Plain>(&step);
      return plain == nullptr || plain->op.index() == op.index();
    };
    std::vector<std::string> told;
    DeviceGroup group(std::move(device), {{.threads = 1}, [&](const std::string& note) { told.push_back(note); }});
    EXPECT_EQ(generate(group), expected) << op_name(op);
    ASSERT_FALSE(told.empty()) << op_name(op);
    EXPECT_TRUE(told[0].starts_with("fake cannot run ")) << told[0];
    EXPECT_EQ(std::ranges::count(told, told[0]), 1);
  }
}

TEST(DeviceGroup, ACacheMovesToTheCpuWithItsAttention) {
  auto owned = std::make_unique<FakeDevice>(true, 32);
  FakeDevice& device = *owned;
  device.declines = [](const Step& step) {
    const auto* plain = std::get_if<step::Plain>(&step);
    return plain == nullptr || std::holds_alternative<op::Attention>(plain->op);
  };
  DeviceGroup group(std::move(owned), {{.threads = 1}});
  const TinyModel model(group);
  Runner runner(model, group, {.context = 64, .pages = 1000});
  const Tokens zero{0};
  runner.run({Phase::decode, {{.tokens = zero, .pages = zero, .outputs = 1}}}).wait();
  EXPECT_LT(device.downloaded_bytes, 100'000) << "a cache of 2 MB was copied";
}

TEST(DeviceGroup, WeightsOnDevicesThatRunLateGiveTheSameText) {
  const Tokens expected = undivided();
  for (const int run : {1, 2, 4}) {
    DeviceGroup group(std::make_unique<FakeDevice>(true, 32));
    group.add(std::make_unique<FakeDevice>(true, 32));
    int loaded = 0;
    const auto load = [&](const HostTensor& matrix) { return group.load_weight_on(loaded++ / run % 2, matrix); };
    EXPECT_EQ(generate(group, load), expected) << run;
  }
}

TEST(DeviceGroup, OneMemberDoesNoMoreThanAlone) {
  FakeDevice bare(true, 32);
  auto owned = std::make_unique<FakeDevice>(true, 32);
  const FakeDevice& member = *owned;
  DeviceGroup group(std::move(owned));
  EXPECT_EQ(generate(group), generate(bare));
  const auto work = [](const FakeDevice& device) {
    return std::tuple(device.uploads, device.runs, device.downloaded_bytes, device.allocated_bytes, device.idle_waits);
  };
  EXPECT_EQ(work(member), work(bare));
  EXPECT_EQ(group.size(), 1);
}

TEST(DeviceGroup, KeepsToALimitOnMemory) {
  DeviceGroup group(std::make_unique<FakeDevice>(false, 32));
  group.limit_memory(0, 3 << 20);
  auto held = group.allocate(2 << 20);
  EXPECT_EQ(group.info().free_bytes, 1 << 20);
  EXPECT_TRUE(fails_saying("fake is limited to 3.0 MiB", [&] { group.allocate(2 << 20); }));
  held.reset();
  EXPECT_EQ(group.info().free_bytes, 3 << 20);
}

}  // namespace
}  // namespace wayra
