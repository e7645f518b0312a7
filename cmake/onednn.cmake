# oneDNN is optional. Only its headers are needed to build: the library is loaded when a kernel first
# wants it, and the engine's own kernels run if that fails. It is DEMITASSE_ONEDNN_LIBRARY from the
# environment, else the library found here, else libdnnl.so.3 on the loader's path (which includes
# the run path of the binary that holds the engine).

option(DEMITASSE_ONEDNN "Use oneDNN where it is faster, if its headers are found" ON)
set(DEMITASSE_ONEDNN_ROOT "" CACHE PATH "A prefix with oneDNN 3 in include/ and lib/")

if(DEMITASSE_ONEDNN AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  find_path(DEMITASSE_ONEDNN_INCLUDE oneapi/dnnl/dnnl.h HINTS ${DEMITASSE_ONEDNN_ROOT}/include)
  find_library(DEMITASSE_ONEDNN_LIBRARY NAMES libdnnl.so.3 dnnl HINTS ${DEMITASSE_ONEDNN_ROOT}/lib)
  if(DEMITASSE_ONEDNN_INCLUDE)
    file(STRINGS ${DEMITASSE_ONEDNN_INCLUDE}/oneapi/dnnl/dnnl_version.h onednn_is_version_3
         REGEX "define DNNL_VERSION_MAJOR +3")
  endif()
endif()

if(onednn_is_version_3)
  message(STATUS "oneDNN: ${DEMITASSE_ONEDNN_INCLUDE}")
  file(GLOB onednn_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backends/cpu/kernels/onednn/*.cpp)
  target_sources(demitasse_kernels PRIVATE ${onednn_sources})
  target_include_directories(demitasse_kernels SYSTEM PRIVATE ${DEMITASSE_ONEDNN_INCLUDE})
  set(onednn_path "$<$<BOOL:${DEMITASSE_ONEDNN_LIBRARY}>:${DEMITASSE_ONEDNN_LIBRARY}>")
  set_property(SOURCE ${onednn_sources} ${PROJECT_SOURCE_DIR}/src/backends/cpu/kernels/onednn.cpp PROPERTY
               COMPILE_DEFINITIONS DEMITASSE_HAS_ONEDNN DEMITASSE_ONEDNN_PATH="${onednn_path}")
else()
  message(STATUS "oneDNN: not used")
endif()
