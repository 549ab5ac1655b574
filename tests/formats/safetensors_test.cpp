#include "file_helpers.h"
#include "formats/model_file.h"

namespace wayra {
namespace {

std::string file(const std::string& header, size_t data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + std::string(data, 'x');
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape, std::string_view offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype, shape, offsets);
}

std::string shard(std::string_view name) { return file("{" + entry(name, "F32", "1", "0,4") + "}", 4); }

class Safetensors : public testing::Test {
 protected:
  testing::AssertionResult refused(const std::string& name, const std::string& bytes, const std::string& words) {
    folder_.write(name, bytes);
    return fails_saying(words, [&] { read_safetensors(folder_.path()); });
  }
  testing::AssertionResult bad_file(const std::string& bytes, const std::string& words) {
    return refused("model.safetensors", bytes, words);
  }
  testing::AssertionResult bad_entries(const std::string& entries, size_t data, const std::string& words) {
    return bad_file(file("{" + entries + "}", data), words);
  }
  testing::AssertionResult bad_index(const std::string& map, const std::string& words) {
    return refused("model.safetensors.index.json", R"({"weight_map":{)" + map + "}}", words);
  }

  ScratchFolder folder_;
};

TEST_F(Safetensors, ReversesShapesAndLeavesOutForeignTypes) {
  const std::string entries = entry("mask", "BOOL", "3", "0,3") + "," + entry("w", "BF16", "2,3", "3,15");
  folder_.write("model.safetensors", file(R"({"__metadata__":{"format":"pt"},)" + entries + "}  ", 15));
  const std::vector<HostTensor> tensors = read_safetensors(folder_.path());
  ASSERT_EQ(tensors.size(), 1U);
  EXPECT_EQ(tensors[0].type, Type::BF16);
  EXPECT_EQ(tensors[0].shape, Shape(3, 2));
  EXPECT_EQ(tensors[0].bytes.size(), 12U);
}

TEST_F(Safetensors, RefusesBadFiles) {
  EXPECT_TRUE(refused("pytorch_model.bin", "", "holds neither model.safetensors nor"));
  EXPECT_TRUE(bad_file("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"));
  EXPECT_TRUE(bad_file(std::string(8, '\xff'), "not a safetensors file"));
  EXPECT_TRUE(bad_file(shard("a").substr(0, 20), "incomplete"));
  EXPECT_TRUE(bad_file(file("{", 0), "not valid JSON"));
  EXPECT_TRUE(bad_file(file("[]", 0), "not a JSON object"));
  EXPECT_TRUE(bad_file(file(std::string(100000, '['), 0), "nests deeper"));
}

TEST_F(Safetensors, RefusesBadEntries) {
  const std::string a = entry("a", "F32", "2", "0,8");
  EXPECT_TRUE(bad_entries(a, 7, "tensor a ends at byte"));
  EXPECT_TRUE(bad_entries(R"("a":1)", 0, "no \"dtype\""));
  EXPECT_TRUE(bad_entries(entry("a", "F32", "-2", "0,8"), 8, "whole numbers"));
  EXPECT_TRUE(bad_entries(entry("a", "F32", "2", "8,0"), 8, "a start and an end"));
  EXPECT_TRUE(bad_entries(entry("a", "F32", "3", "0,8"), 8, "need 12"));
  EXPECT_TRUE(bad_entries(entry("a", "F32", "4294967296,4294967296", "0,0"), 0, "more than 2^48"));
  EXPECT_TRUE(bad_entries(a + "," + entry("b", "F32", "2", "4,12"), 16, "overlap"));
  EXPECT_TRUE(bad_entries(a + "," + entry("a", "F32", "2", "8,16"), 16, "lists 8 bytes"));
}

TEST_F(Safetensors, FollowsTheIndexWithinItsFolder) {
  const ScratchFolder blobs;
  const auto outside = blobs.write("blob.safetensors", shard("b"));
  folder_.write("1.safetensors", shard("a"));
  folder_.write("copy.safetensors", shard("a"));
  const std::string both = R"("a":"1.safetensors","b":"2.safetensors")";
  EXPECT_TRUE(bad_index("", "no \"weight_map\""));
  EXPECT_TRUE(bad_index(R"("b":")" + outside.string() + '"', "not a safetensors file in its folder"));
  EXPECT_TRUE(bad_index(R"("b":"../2.safetensors")", "not a safetensors file in its folder"));
  EXPECT_TRUE(bad_index(R"("a":"1.safetensors","b":"copy.safetensors")", "two tensors are named a"));
  EXPECT_TRUE(bad_index(both, "2.safetensors is missing"));

  // As in the hub's cache.
  std::filesystem::create_symlink(outside, folder_.path() / "2.safetensors");
  EXPECT_EQ(read_safetensors(folder_.path()).at(1).name, "b");
}

}  // namespace
}  // namespace wayra
