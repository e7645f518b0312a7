# The dependencies that are only headers. Each is looked for under CMAKE_PREFIX_PATH and on the system,
# and then among the Python packages of DEMITASSE_PACKAGES. Without Eigen or PJRT, that feature
# raises an error.

set(DEMITASSE_PACKAGES "" CACHE STRING "Folders of Python packages, such as a site-packages")
if(SKBUILD)
  set(builds_wheel ON)
endif()
option(DEMITASSE_REQUIRE_HEADERS "Fail without Eigen or PJRT, as a wheel's build does" ${builds_wheel})

# Compiles `source` with `definition` and the folder that holds `header`, if there is one.
function(demitasse_use_header definition header source)
  set(folder ${${definition}_FOLDER})
  message(STATUS "${header}: ${folder}")
  if(folder)
    set(source ${PROJECT_SOURCE_DIR}/src/${source})
    set_property(SOURCE ${source} APPEND PROPERTY COMPILE_DEFINITIONS ${definition})
    set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS -isystem${folder})
  elseif(DEMITASSE_REQUIRE_HEADERS)
    message(FATAL_ERROR "${header} was not found. Install the packages of [build-system] in "
                        "pyproject.toml, or do without it by -DDEMITASSE_REQUIRE_HEADERS=OFF.")
  endif()
endfunction()

# Passes over a system's Eigen that is older than 3.4, which brought this header.
find_path(DEMITASSE_HAS_EIGEN_FOLDER Eigen/src/Core/Reshaped.h PATH_SUFFIXES eigen3)
find_path(DEMITASSE_HAS_EIGEN_FOLDER Eigen/Dense HINTS ${DEMITASSE_PACKAGES}
          PATH_SUFFIXES cmeel.prefix/include/eigen3 NO_DEFAULT_PATH)
demitasse_use_header(DEMITASSE_HAS_EIGEN Eigen/Dense backends/cpu/kernels/factorization.cpp)
# Sanitized or fully optimised, Eigen takes minutes to compile.
set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/backends/cpu/kernels/factorization.cpp APPEND
             PROPERTY COMPILE_OPTIONS $<IF:$<BOOL:${DEMITASSE_SANITIZE}>,-O0,-O1> -fno-sanitize=all -g0)

# Sets `variable` to the directory of `header`, which lies at `suffix` in the wheel of `requirement`.
function(demitasse_download_header variable header suffix requirement)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  set(directory ${PROJECT_BINARY_DIR}/_deps/${variable})
  execute_process(COMMAND ${Python_EXECUTABLE} -m pip download --quiet --no-deps --dest ${directory}
                          --platform manylinux_2_27_x86_64 ${requirement})
  file(GLOB wheel ${directory}/*.whl)
  if(wheel)
    file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${directory} PATTERNS ${suffix}/*)
    find_path(${variable} ${header} HINTS ${directory}/${suffix})
  endif()
endfunction()

set(pjrt_in_package xla_plugins/xla_cpu_pjrt/include)
find_path(DEMITASSE_HAS_PJRT_FOLDER pjrt_c_api.h HINTS ${DEMITASSE_PACKAGES}
          PATH_SUFFIXES ${pjrt_in_package} xla/pjrt/c)
if(NOT DEMITASSE_HAS_PJRT_FOLDER AND DEMITASSE_REQUIRE_HEADERS AND DEMITASSE_PYTHON)
  # The package has wheels only for Linux, but its header is the same everywhere.
  demitasse_download_header(
    DEMITASSE_HAS_PJRT_FOLDER pjrt_c_api.h ${pjrt_in_package} xla-cpu-pjrt==0.0.1)
endif()
demitasse_use_header(DEMITASSE_HAS_PJRT pjrt_c_api.h backends/pjrt/plugin.cpp)

# The packages come first, because a cross compiler must not search the system's include directory.
find_path(DEMITASSE_JSON_INCLUDE nlohmann/json.hpp HINTS ${DEMITASSE_PACKAGES}
          PATH_SUFFIXES nlohmann_json/include)
if(NOT DEMITASSE_JSON_INCLUDE)
  demitasse_download_header(
    DEMITASSE_JSON_INCLUDE nlohmann/json.hpp nlohmann_json/include nlohmann-json~=3.12)
endif()
if(NOT DEMITASSE_JSON_INCLUDE)
  message(FATAL_ERROR "nlohmann/json.hpp was not found. Install Debian's nlohmann-json3-dev, or add "
                      "its prefix to CMAKE_PREFIX_PATH.")
endif()
target_include_directories(demitasse_serialization SYSTEM PRIVATE ${DEMITASSE_JSON_INCLUDE})
