#include "support/files.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <thread>

#include "support/descriptor.h"
#include "support/error.h"
#include "support/private_pages.h"

namespace fusee {
namespace {

namespace fs = std::filesystem;

class Files : public ::testing::Test {
 protected:
  fs::path at(const std::string& name) const { return folder_.path() / name; }
  auto count() const { return std::distance(fs::directory_iterator(folder_.path()), {}); }

  TemporaryFolder folder_;
};

TEST_F(Files, AReplacedFileKeepsItsLinksAndPermissionsAndItsReadersTheirBytes) {
  fs::create_symlink("file", at("near"));
  fs::create_symlink(at("near"), at("far"));
  write_file(at("far"), "old");
  fs::permissions(at("file"), static_cast<fs::perms>(0640));
  const Bytes mapped = Bytes::of_file(at("file"), FileAccess::kMap);
  write_file(at("far"), "the new one");
  EXPECT_EQ(read_file(at("file")), "the new one");
  EXPECT_EQ(mapped.view, "old");
  EXPECT_TRUE(fs::is_symlink(at("far")) && fs::is_symlink(at("near")));
  EXPECT_EQ(fs::status(at("file")).permissions(), static_cast<fs::perms>(0640));
  EXPECT_EQ(count(), 3);
}

TEST_F(Files, ThreadsThatWriteOneFileWithALongNameLeaveOneOfTheirTexts) {
  const fs::path path = at(std::string(255, 'n'));
  {
    std::vector<std::jthread> writers;
    for (const char letter : {'a', 'b', 'c', 'd'})
      writers.emplace_back([&, letter] { write_file(path, std::string(100'000, letter)); });
  }
  const std::string text = read_file(path);
  EXPECT_EQ(text, std::string(100'000, text.at(0)));
  EXPECT_EQ(count(), 1);
}

TEST_F(Files, APipeIsWrittenToAndALoopOfLinksIsAnError) {
  ASSERT_EQ(mkfifo(at("pipe").c_str(), 0600), 0);
  const std::jthread writer([&] { write_file(at("pipe"), "through"); });
  EXPECT_EQ(Bytes::of_file(at("pipe")).view, "through");
  EXPECT_TRUE(fs::is_fifo(at("pipe")));
  fs::create_symlink("loop", at("loop"));
  EXPECT_THROW(write_file(at("loop"), ""), Error);
}

TEST_F(Files, TheHolesOfASparseFileAreReadAsZeros) {
  constexpr off_t kGap = 1 << 20;
  const Descriptor file(open(at("sparse").c_str(), O_WRONLY | O_CREAT, 0600));
  ASSERT_EQ(pwrite(file.number(), "a", 1, kGap) + pwrite(file.number(), "b", 1, 2 * kGap), 2);
  ASSERT_EQ(ftruncate(file.number(), 3 * kGap), 0);
  EXPECT_TRUE(Bytes::of_file(at("sparse")).view == read_file(at("sparse")));
}

TEST_F(Files, ALargeFileIsReadWholeByItsThreads) {
  std::string bytes((size_t{33} << 20) + 1, '\0');
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(1 + i % 251);
  write_file(at("large"), bytes);
  EXPECT_TRUE(Bytes::of_file(at("large")).view == bytes);
}

TEST(PrivatePages, KeepsWhatIsAskedForAndWhatHasMovedToDisk) {
  std::string text(size_t{4} << 20, '\0');
  for (size_t i = 0; i < text.size(); ++i) text[i] = static_cast<char>(1 + i % 251);
  const Bytes bytes = Bytes::of(text);
  PrivatePages& pages = *PrivatePages::holding(bytes.part(bytes.view.substr(5)));
  const auto middle = [](std::string_view whole) { return whole.substr(1'000'001, 1'000'000); };

  pages.keep_only({middle(bytes.view)}, Release::kMoveToDisk);
  EXPECT_TRUE(bytes.view == text);
  pages.keep_only({}, Release::kMoveToDisk);
  EXPECT_TRUE(bytes.view == text);
  pages.keep_only({middle(bytes.view).substr(9, 9), {}, middle(bytes.view)}, Release::kDiscard);
  EXPECT_TRUE(middle(bytes.view) == middle(text));
  EXPECT_EQ(bytes.view.front(), 0);
  EXPECT_EQ(bytes.view.back(), 0);
}

}  // namespace
}  // namespace fusee
