// What each operating system implements in src/platform/.
#include <gtest/gtest.h>
#include <pthread.h>

#include <array>
#include <future>
#include <limits>

#include "demitasse/error.h"
#include "platform/libraries.h"
#include "platform/pipe.h"
#include "platform/process.h"

namespace demitasse::engine_tests {
namespace {

TEST(System, TheLoaderGivesItsOwnReason) {
  const std::string absent = library_file("demitasse_absent", 7);
  EXPECT_FALSE(SharedLibrary::if_loaded(absent));
  try {
    const SharedLibrary library(absent);
    ADD_FAILURE() << "it was opened";
  } catch (const Error& error) {
    const std::string reason = error.what();
    EXPECT_NE(reason.find(absent), std::string::npos) << reason;
    EXPECT_NE(reason.find("o such file"), std::string::npos) << reason;
  }
}

TEST(System, TheProgramHasTheCLibrarysSymbols) {
  EXPECT_EQ(SharedLibrary::program().find<int (*)(int)>("abs")(-3), 3);
  EXPECT_EQ(SharedLibrary::program().find("demitasse_absent"), nullptr);
}

TEST(System, AThreadHasItsNameAndALargeStack) {
  const auto named = std::make_shared<std::promise<std::string>>();
  ASSERT_TRUE(start_thread("demitasse-with-a-long-name", [named] {
    std::array<char, 4 << 20> name{};
    pthread_getname_np(pthread_self(), name.data(), 64);
    named->set_value(name.data());
  }));
  EXPECT_EQ(named->get_future().get(), "demitasse-with-");
}

TEST(System, AnEmptyPipeDoesNotBlock) {
  const Pipe pipe;
  unsigned char byte = 0;
  Pipe::send(pipe.writing_end(), 7);
  EXPECT_TRUE(pipe.receive(byte));
  EXPECT_EQ(byte, 7);
  EXPECT_FALSE(pipe.receive(byte));
}

}  // namespace
}  // namespace demitasse::engine_tests
