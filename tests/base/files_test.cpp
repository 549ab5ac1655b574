#include <sys/stat.h>

#include "base/atomic_file.h"
#include "base/mapped_file.h"
#include "base/printable.h"
#include "base/text_file.h"
#include "file_helpers.h"

namespace wayra {
namespace {

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

TEST(MappedFile, KeepsItsContentsWhenPagesAreDropped) {
  const ScratchFolder folder;
  std::string contents;
  for (int i = 0; i < 50000; ++i) contents += std::to_string(i);
  const MappedFile file(folder.write("file", contents));
  ASSERT_EQ(text_of(file.bytes()), contents);
  drop_resident_pages(file.bytes().subspan(7));
  drop_resident_pages(file.bytes().subspan(7, 3));
  EXPECT_EQ(text_of(file.bytes()), contents);
}

TEST(MappedFile, SaysWhatIsWrongWithThePath) {
  const ScratchFolder folder;
  ASSERT_EQ(::mkfifo((folder.path() / "pipe").c_str(), 0600), 0);
  EXPECT_TRUE(fails_saying("absent: No such file", [&] { MappedFile file(folder.path() / "absent"); }));
  EXPECT_TRUE(fails_saying("is a folder", [&] { MappedFile file(folder.path()); }));
  EXPECT_TRUE(fails_saying("is a pipe", [&] { MappedFile file(folder.path() / "pipe"); }));
}

TEST(TextFile, DropsOnlyTheByteOrderMark) {
  const ScratchFolder folder;
  const std::string text("one\r\n\0two\xef\xbb\xbf", 12);
  EXPECT_EQ(read_text_file(folder.write("marked", "\xef\xbb\xbf" + text)), text);
  EXPECT_EQ(read_text_file(folder.write("empty", "")), "");
  EXPECT_TRUE(fails_saying("UTF-16", [&] { read_text_file(folder.write("wide", "\xff\xfeh")); }));
  EXPECT_TRUE(fails_saying("limit of 3 bytes", [&] { read_text_file(folder.write("long", "four"), 3); }));
  EXPECT_TRUE(fails_saying("Is a directory", [&] { read_text_file(folder.path()); }));
}

TEST(AtomicFile, ReplacesTheOldFileOnlyOnCommit) {
  const ScratchFolder folder;
  const auto path = folder.write("file", "old");
  const MappedFile old(path);
  AtomicFile file(path);
  file.write(bytes_of("new"));
  EXPECT_EQ(read_text_file(path), "old");
  file.commit();
  EXPECT_EQ(read_text_file(path), "new");
  EXPECT_EQ(text_of(old.bytes()), "old");
  EXPECT_EQ(folder.count_entries(), 1);
}

TEST(AtomicFile, LeavesNothingWithoutACommit) {
  const ScratchFolder folder;
  AtomicFile(folder.path() / "file").write(bytes_of("half"));
  EXPECT_EQ(folder.count_entries(), 0);
}

TEST(AtomicFile, FailsBeforeAnyWork) {
  const ScratchFolder folder;
  EXPECT_TRUE(fails_saying("not a regular file", [&] { AtomicFile file(folder.path()); }));
  EXPECT_TRUE(fails_saying("No such file", [&] { AtomicFile file(folder.path() / "absent" / "file"); }));
  EXPECT_TRUE(fails_saying("its disk has", [&] { AtomicFile(folder.path() / "file").require_space(SIZE_MAX); }));
}

TEST(Printable, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(printable("a\x1b[2J\n\xff"), "a\\x1b[2J\\n\\xff");
  EXPECT_EQ(printable("größe"), "größe");
  EXPECT_EQ(printable("abcdef", 3), "abc...");
}

}  // namespace
}  // namespace wayra
