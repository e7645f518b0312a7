# Provides GTest::gtest_main: the system's, else one built from Debian's source package (which
# needs no root to unpack), else one built from its makers' release.

find_package(GTest QUIET)
if(NOT GTest_FOUND)
  set(unpacked ${PROJECT_BINARY_DIR}/_deps/googletest-deb)
  if(NOT EXISTS ${unpacked}/usr/src/googletest)
    file(MAKE_DIRECTORY ${unpacked})
    execute_process(COMMAND sh -c "apt-get download googletest && dpkg -x googletest_*.deb ."
                    WORKING_DIRECTORY ${unpacked} OUTPUT_QUIET ERROR_QUIET)
  endif()
  if(EXISTS ${unpacked}/usr/src/googletest)
    set(FETCHCONTENT_SOURCE_DIR_GOOGLETEST ${unpacked}/usr/src/googletest)
  endif()

  include(FetchContent)
  FetchContent_Declare(
    googletest URL https://github.com/google/googletest/archive/refs/tags/v1.15.2.tar.gz)
  set(INSTALL_GTEST OFF)
  set(BUILD_GMOCK OFF)
  FetchContent_MakeAvailable(googletest)
endif()
