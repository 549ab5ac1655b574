// The host layer of the portable back ends, on a driver that runs nothing. `wayra ops test` checks the kernels.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "backends/portable/driver.h"
#include "backends/portable/program_cache.h"
#include "backends/portable/sources.h"
#include "backends/portable/weights.h"
#include "file_helpers.h"

namespace wayra::portable {
namespace {

class IdleDriver final : public Driver {
 public:
  explicit IdleDriver(const Limits& limits) : limits_(limits) {}

  const DeviceInfo& info() const override { return info_; }
  const Limits& limits() const override { return limits_; }
  Address allocate(size_t /*bytes*/) override { return {kBufferAlignment}; }
  void release(Address /*memory*/) override {}
  void upload(Address /*to*/, std::span<const std::byte> /*bytes*/) override {}
  std::future<std::vector<std::byte>> download(Address /*from*/, size_t /*bytes*/) override { return {}; }
  std::unique_ptr<Recording> record(std::vector<Launch> /*launches*/) override { return nullptr; }

 private:
  DeviceInfo info_{.name = "idle0", .total_bytes = 4096, .free_bytes = 3072};
  Limits limits_;
};

std::unique_ptr<Device> idle_device(const Limits& limits) {
  return make_device(std::make_unique<IdleDriver>(limits), {});
}

TEST(PortableDevice, CountsItsMemoryAndNamesAShortage) {
  const auto device = idle_device({.max_allocation = 2048});
  EXPECT_TRUE(fails_saying("its largest buffer is 2048", [&] { device->allocate(2049); }));
  auto first = device->allocate(2000);
  EXPECT_EQ(device->info().free_bytes, 1024U);
  EXPECT_TRUE(
      fails_saying("idle0 has too little memory for 1025 more bytes (1024 are free)", [&] { device->allocate(1025); }));
  EXPECT_TRUE(fails_saying("too little memory", [&] { device->allocate(SIZE_MAX); }));
  first.reset();
  EXPECT_EQ(device->allocate(1025)->bytes(), 1025U);
}

TEST(PortableDevice, TakesGroupsOfOneThreadButNotTooLittleSharedMemory) {
  EXPECT_NO_THROW(idle_device({.max_threads = 1, .shared_words = 256}));
  EXPECT_TRUE(fails_saying("idle0 has 512 bytes of shared memory", [] { idle_device({.shared_words = 128}); }));
}

TEST(PortableDevice, CutsAWeightThatOneBufferCannotHold) {
  const auto device = idle_device({.max_allocation = 1280});
  const Shape shape{32, 24};
  const std::vector<std::byte> bytes(byte_size(Type::Q8_0, shape));
  const auto weight = device->load_weight({"weight", Type::Q8_0, shape, bytes});
  std::vector<std::pair<int64_t, int64_t>> cuts;
  for (const auto& [rows, first_row] : parts_of({Layout::dense(Type::Q8_0, shape), weight.get()}))
    cuts.emplace_back(first_row, rows.shape[1]);
  EXPECT_EQ(cuts, (decltype(cuts){{0, 16}, {16, 8}}));
}

TEST(Launch, FindsNestedAddressesAndNullsTheUnsetOnes) {
  struct Inner {
    i64 all_ones;
    Address data;
  };
  struct Parameters {
    int count;
    Inner inner;
    Address unset;
  };
  const Launch launch = make_launch({"any"}, {1, 1, 1}, Parameters{7, {-1, {512}}});
  EXPECT_EQ(launch.addresses.to_ulong(), 0b1100U);
  EXPECT_THAT(launch.parameters, ::testing::ElementsAre(::testing::_, ~uint64_t{0}, 512U, 0U));
}

TEST(Launch, SpreadsAnyCountOfGroupsWithinTheLimit) {
  for (const int64_t count : {int64_t{1}, int64_t{kMaxGroups}, int64_t{kMaxGroups} + 1, int64_t{1} << 31}) {
    const Groups groups = spread(count);
    EXPECT_LE(std::max(groups[0], groups[1]), kMaxGroups);
    EXPECT_GE(int64_t{groups[0]} * groups[1], count);
    EXPECT_LT(int64_t{groups[0]} * groups[1], count + groups[1]);
  }
}

TEST(WeightLayout, TakesAboutTheBytesOfTheFile) {
  for (const TypeInfo& info : all_types()) {
    if (info.type == Type::I32) continue;
    const double most = info.type == Type::TQ1_0 ? 1.28 : info.type == Type::IQ1_S ? 1.15 : 1.06;
    const Shape shape{4096, 4096};
    EXPECT_LE(WeightLayout(info.type, shape).bytes(), most * byte_size(info.type, shape)) << info.name;
  }
  const Shape partial_blocks{576, 1536};
  EXPECT_LE(WeightLayout(Type::Q4_0, partial_blocks).bytes(), 1.07 * byte_size(Type::Q4_0, partial_blocks));
}

TEST(KernelSources, HoldEachIncludedFileOnce) {
  const std::string text = expand_source("kernels/matvec.kernel");
  EXPECT_EQ(text.find("#include \""), std::string::npos);
  EXPECT_NE(text.find("STRUCT(Format)"), std::string::npos);
  EXPECT_EQ(text.find("STRUCT(Format)"), text.rfind("STRUCT(Format)"));
}

const std::vector<std::byte> kProgram(100, std::byte{5});

TEST(ProgramCache, FindsOnlyWhatIsCurrentAndWhole) {
  const ScratchFolder folder;
  const ProgramCache cache(folder.path() / "made" / "on demand");
  EXPECT_FALSE(cache.find("kernel", "old"));
  cache.store("kernel", "old", kProgram);
  EXPECT_EQ(cache.find("kernel", "old"), kProgram);
  EXPECT_FALSE(cache.find("other", "old"));
  EXPECT_FALSE(cache.find("kernel", "new"));

  const auto file = std::filesystem::directory_iterator(folder.path() / "made" / "on demand")->path();
  for (const size_t bytes : {0, 7, 16, 60, 200}) {
    cache.store("kernel", "new", kProgram);
    ASSERT_EQ(cache.find("kernel", "new"), kProgram);
    std::filesystem::resize_file(file, bytes);
    EXPECT_FALSE(cache.find("kernel", "new")) << bytes;
  }
  cache.store("kernel", "new", kProgram);
  std::fstream(file, std::ios::in | std::ios::out).seekp(50).put('x');
  EXPECT_FALSE(cache.find("kernel", "new"));
}

TEST(ProgramCache, DoesWithoutAFolderThatCannotBeMade) {
  const ScratchFolder folder;
  const ProgramCache cache(folder.write("file", "x") / "inside");
  cache.store("kernel", "recipe", kProgram);
  EXPECT_FALSE(cache.find("kernel", "recipe"));
}

}  // namespace
}  // namespace wayra::portable
