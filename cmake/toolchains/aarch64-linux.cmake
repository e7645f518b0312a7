# Cross-compiles the tests for 64-bit Arm, to run under qemu. The caller names the compilers.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc")
set(CMAKE_DISABLE_FIND_PACKAGE_GTest ON)
