# The private extension module `demitasse._engine`.

# Left unstripped, so that profilers can name the kernels. The ABI is stable where the build has
# asked for Python's SABIModule, as a wheel's does from 3.12 on.
file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_engine STABLE_ABI NOSTRIP NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
demitasse_unit_per_folder(_engine ${sources})
target_link_libraries(_engine PRIVATE demitasse)
# The extension is built with the engine, so it may use headers that are not public.
target_include_directories(
  _engine PRIVATE $<TARGET_PROPERTY:demitasse_serialization,INTERFACE_INCLUDE_DIRECTORIES>)

if(SKBUILD)
  if(NOT APPLE)
    # From site-packages/demitasse to the environment's lib, where oneDNN's wheel puts its library.
    set_target_properties(_engine PROPERTIES INSTALL_RPATH "$ORIGIN/../../..")
  endif()
  install(TARGETS _engine LIBRARY DESTINATION demitasse)
  install(FILES demitasse.pth DESTINATION .)
elseif(NOT CMAKE_CROSSCOMPILING)
  # Beside the sources, so that PYTHONPATH=python runs the checkout.
  set_target_properties(
    _engine PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/demitasse)
endif()
