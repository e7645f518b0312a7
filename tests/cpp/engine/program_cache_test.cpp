// The on-disk cache of compiled programs: its permissions and its size limit.
#include "backends/pjrt/program_cache.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "demitasse/error.h"

namespace demitasse::pjrt {
namespace {

class ProgramCacheTest : public testing::Test {
 protected:
  using Permissions = std::filesystem::perms;

  void SetUp() override {
    std::filesystem::create_directory(directory_);
    std::filesystem::permissions(directory_, Permissions{0755});
    setenv("DEMITASSE_CACHE", directory_.c_str(), 1);
  }

  void TearDown() override {
    unsetenv("DEMITASSE_CACHE");
    umask(original_umask_);
    std::filesystem::remove_all(directory_);
  }

  std::filesystem::path get_only_file() const {
    return *std::filesystem::directory_iterator(directory_);
  }

  uintmax_t measure_size() const {
    uintmax_t total_size = 0;
    for (const auto& file : std::filesystem::directory_iterator(directory_))
      total_size += file.file_size();
    return total_size;
  }

  const mode_t original_umask_ = umask(0);
  const std::filesystem::path directory_ =
      std::filesystem::temp_directory_path() / ("program-cache-" + std::to_string(getpid()));
};

TEST_F(ProgramCacheTest, FilesArePrivateUnderAnyUmask) {
  const ProgramCache cache(false);
  cache.insert("key", "code");
  EXPECT_EQ(cache.find("key"), "code");
  EXPECT_EQ(std::filesystem::status(get_only_file()).permissions(), Permissions{0600});
}

TEST_F(ProgramCacheTest, ADirectoryThatOthersCanWriteIsRejected) {
  for (const int mode : {0777, 01777, 0770}) {
    std::filesystem::permissions(directory_, static_cast<Permissions>(mode));
    EXPECT_THROW(ProgramCache(false), ValueError) << mode;
  }
}

TEST_F(ProgramCacheTest, ASharedFileIsNotLoadedAndIsEvicted) {
  const ProgramCache cache(false);
  cache.insert("key", "code");
  std::filesystem::permissions(get_only_file(), Permissions{0666});
  EXPECT_EQ(cache.find("key"), std::nullopt);
  std::filesystem::permissions(get_only_file(), Permissions{0644});
  const ProgramCache reopened(false);
  EXPECT_EQ(measure_size(), 0);
}

TEST_F(ProgramCacheTest, TheSizeLimitHoldsAfterEveryInsertion) {
  constexpr uintmax_t kMaxBytes = 3500;
  const ProgramCache cache(false, kMaxBytes);
  const std::string code(1000, 'x');
  for (int index = 0; index < 10; ++index) {
    cache.insert(std::to_string(index), code);
    EXPECT_LE(measure_size(), kMaxBytes);
    EXPECT_EQ(cache.find(std::to_string(index)), code);
  }
  cache.insert("too large", std::string(kMaxBytes, 'x'));
  EXPECT_EQ(cache.find("too large"), std::nullopt);
  EXPECT_GT(measure_size(), 3 * code.size());
}

}  // namespace
}  // namespace demitasse::pjrt
