#include "formats/gguf.h"

#include <algorithm>

#include "base/portable.h"
#include "file_helpers.h"
#include "formats/gguf_writer.h"

namespace wayra {
namespace {

// Files are spelled out byte by byte, so that they can be wrong in ways that the writer cannot.
template <class T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}
std::string u32(uint32_t value) { return raw(value); }
std::string u64(uint64_t value) { return raw(value); }
std::string text(const std::string& value) { return u64(value.size()) + value; }
std::string key(const std::string& name, uint32_t value) { return text(name) + u32(4) + u32(value); }
std::string header(uint64_t tensors, uint64_t keys, uint32_t version = 3) {
  return "GGUF" + u32(version) + u64(tensors) + u64(keys);
}

std::string tensor(const std::string& name, const std::vector<uint64_t>& extents, uint32_t type = 0,
                   uint64_t offset = 0) {
  std::string bytes = text(name) + u32(extents.size());
  for (const uint64_t extent : extents) bytes += u64(extent);
  return bytes + u32(type) + u64(offset);
}

std::string with_data(std::string bytes, size_t data = 64) {
  bytes.resize(round_up<size_t>(bytes.size(), 32));
  return bytes + std::string(data, 'x');
}

std::string split(uint32_t index, uint32_t count, const std::string& name, uint32_t tensors = 2) {
  return with_data(header(1, 3) + key("split.no", index) + key("split.count", count) +
                   key("split.tensors.count", tensors) + tensor(name, {8}));
}

class Gguf : public testing::Test {
 protected:
  testing::AssertionResult refused(const std::string& bytes, const std::string& words,
                                   const std::string& name = "m.gguf") {
    return fails_saying(words, [&] { read_gguf(folder_.write(name, bytes)); });
  }

  ScratchFolder folder_;
};

TEST_F(Gguf, NamesWhatWasSavedInItsPlace) {
  EXPECT_TRUE(refused("", "m.gguf: the file is empty"));
  EXPECT_TRUE(refused("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"));
  EXPECT_TRUE(refused("\xef\xbb\xbf\r\n<!DOCTYPE html><html>", "web page"));
  EXPECT_TRUE(refused(R"({"error":"Invalid credentials"})", "this is JSON"));
  EXPECT_TRUE(refused(u64(2) + "{}", "safetensors file"));
  EXPECT_TRUE(refused("Entry not found", "not a GGUF file"));
  EXPECT_TRUE(refused(header(0, 0, 3 << 24), "big-endian"));
  EXPECT_TRUE(refused(header(0, 0, 1), "version 1"));
  EXPECT_TRUE(refused(header(0, 0, 4), "version 4"));
}

TEST_F(Gguf, RefusesHugeCountsBeforeSettingMemoryAside) {
  const std::string array_of_texts = header(0, 1) + text("k") + u32(9) + u32(8);
  EXPECT_TRUE(refused(header(UINT64_MAX, 0), "claims 18446744073709551615 tensors"));
  EXPECT_TRUE(refused(header(0, 1ULL << 40), "claims 1099511627776 keys"));
  EXPECT_TRUE(refused(header(0, 1) + u64(1ULL << 62), "bytes for its name"));
  EXPECT_TRUE(refused(header(0, 1) + text("k") + u32(8) + u64(UINT64_MAX), "key k needs"));
  EXPECT_TRUE(refused(array_of_texts + u64(1ULL << 61), "key k claims"));
  EXPECT_TRUE(refused(array_of_texts + u64(1 << 24), "key k needs 134217728 bytes"));
}

TEST_F(Gguf, RefusesBadKeys) {
  EXPECT_TRUE(refused(header(0, 2) + key("k", 1) + key("", 1), "key number 2 has an empty name"));
  EXPECT_TRUE(refused(header(0, 2) + key("k\x1b", 1) + key("k\x1b", 2), "key k\\x1b appears twice"));
  EXPECT_TRUE(refused(header(0, 1) + text("k") + u32(13), "unknown value type 13"));
  EXPECT_TRUE(refused(header(0, 1) + text("k") + u32(9) + u32(9), "array of arrays"));
  EXPECT_TRUE(refused(header(0, 1) + key("general.alignment", 0), "power of two"));
  EXPECT_TRUE(refused(header(0, 1) + key("general.alignment", 24), "power of two"));
}

TEST_F(Gguf, RefusesBadTensors) {
  const auto only = [](const std::string& entry) { return with_data(header(1, 0) + entry); };
  const auto after_a = [](const std::string& entry) { return with_data(header(2, 0) + tensor("a", {9}) + entry, 96); };
  EXPECT_TRUE(refused(only(tensor("a", {256}, 43)), "tensor a has type F8_E4M3"));
  EXPECT_TRUE(refused(only(tensor("a", {256}, 256)), "Q4_K, Q5_K, Q6_K"));
  EXPECT_TRUE(refused(only(tensor("a", {1, 1, 1, 1, 1})), "5 dimensions"));
  EXPECT_TRUE(refused(only(tensor("a", {4, 0})), "extent of 0"));
  EXPECT_TRUE(refused(only(tensor("a", {1ULL << 32, 1ULL << 32})), "more than 2^48"));
  EXPECT_TRUE(refused(only(tensor("a", {UINT64_MAX})), "more than 2^48"));
  EXPECT_TRUE(refused(only(tensor("a", {16, 2}, 2)), "Q4_0 needs a multiple of 32"));
  EXPECT_TRUE(refused(only(tensor("a", {1}, 0, 4)), "not a multiple of the alignment"));
  EXPECT_TRUE(refused(only(tensor("a", {1}, 0, UINT64_MAX - 31)), "impossible offset"));
  EXPECT_TRUE(refused(only(tensor("a", {1000})), "ends at byte 4,064 but the file has 128"));
  EXPECT_TRUE(refused(after_a(tensor("a", {1}, 0, 64)), "two tensors are named a"));
  EXPECT_TRUE(refused(after_a(tensor("b", {1}, 0, 32)), "a and b overlap"));
}

TEST_F(Gguf, RefusesEveryCutOfAGoodFile) {
  const std::string whole = with_data(header(1, 1, 2) + key("k", 7) + tensor("a", {8, 2}));
  const ModelFile file = read_gguf(folder_.write("whole.gguf", whole));
  EXPECT_EQ(file.metadata.integer("k"), 7);
  EXPECT_EQ(file.tensors.at(0).shape, Shape(8, 2));
  for (size_t size = 0; size < whole.size(); ++size) EXPECT_TRUE(refused(whole.substr(0, size), "download")) << size;
}

TEST_F(Gguf, JoinsSplitsAndSaysWhichIsWrong) {
  const std::string first = "m-00001-of-00002.gguf";
  const std::string second = "m-00002-of-00002.gguf";
  EXPECT_TRUE(refused(split(0, 2, "a"), "split 2 of 2 is missing", first));
  EXPECT_TRUE(refused(split(1, 2, "b"), "give the first, whose name ends in -00001-of-00002.gguf", second));
  EXPECT_TRUE(refused(split(0, 2, "a"), "its name must end in", "renamed.gguf"));
  EXPECT_TRUE(refused(split(2, 2, "a"), "split.no is 2"));
  EXPECT_TRUE(refused(split(0, 2, "b"), "two tensors are named b", first));
  EXPECT_TRUE(refused(split(0, 2, "a", 3), "should hold 3", first));

  const ModelFile joined = read_gguf(folder_.write(first, split(0, 2, "a")));
  EXPECT_EQ(joined.tensors.at(1).name, "b");
  EXPECT_TRUE(joined.metadata.entries().empty());

  folder_.write(second, split(1, 3, "b"));
  EXPECT_TRUE(refused(split(0, 2, "a"), "those of split 2 of 3", first));
}

TEST_F(Gguf, ReadsWhatWasWrittenInAnyPieces) {
  const std::string data = "twelve bytes and eight..";
  const auto bytes = std::as_bytes(std::span(data)).first(20);
  const std::vector<HostTensor> tensors{{"a", Type::F32, {3}}, {"b", Type::F16, {2, 1, 2}}};
  Metadata metadata;
  metadata.set("general.alignment", uint32_t{64});
  metadata.set("flags", std::vector{true, false});
  metadata.set("texts", std::vector<std::string>{"", "two"});
  metadata.set("wide", -0.25);
  GgufWriter writer(folder_.path() / "m.gguf", metadata, tensors);
  writer.write(bytes.first(5));
  EXPECT_TRUE(fails_saying("only 0 of its 2", [&] { writer.commit(); }));
  writer.write(bytes.subspan(5));
  EXPECT_TRUE(fails_saying("more bytes", [&] { writer.write(bytes); }));
  writer.commit();

  const ModelFile file = read_gguf(folder_.path() / "m.gguf");
  EXPECT_TRUE(file.metadata.entries() == metadata.entries());
  EXPECT_EQ(file.tensors.at(1).shape, tensors[1].shape);
  EXPECT_TRUE(std::ranges::equal(file.tensors[0].bytes, bytes.first(12)));
  EXPECT_TRUE(std::ranges::equal(file.tensors[1].bytes, bytes.last(8)));
}

TEST(Metadata, KeepsOrderAndNamesAKeyOfTheWrongKind) {
  Metadata metadata;
  metadata.set("gone", true);
  metadata.set("small", std::string("replaced"));
  metadata.set("huge", UINT64_MAX);
  metadata.set("list", std::vector<uint16_t>{1, 2});
  metadata.set("small", int8_t{-3});
  metadata.erase("gone");
  EXPECT_EQ(metadata.entries().front().first, "small");
  EXPECT_EQ(metadata.integer("small"), -3);
  EXPECT_EQ(metadata.number("small"), -3.0);
  EXPECT_EQ(metadata.integers("list"), (std::vector<int64_t>{1, 2}));
  EXPECT_EQ(metadata.boolean("gone"), std::nullopt);
  EXPECT_TRUE(fails_saying("list has type uint16[], but should be an integer", [&] { metadata.integer("list"); }));
  EXPECT_TRUE(fails_saying("small has type int8", [&] { metadata.text("small"); }));
  EXPECT_TRUE(fails_saying("too large", [&] { metadata.integer("huge"); }));
}

}  // namespace
}  // namespace wayra
