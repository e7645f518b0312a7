# The installed package: the public headers, and the target demitasse::demitasse.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# One object, because a linker would drop the members of an archive that only register an op.
get_target_property(engine_objects demitasse INTERFACE_SOURCES)
set(whole_engine ${PROJECT_BINARY_DIR}/engine.o)
add_custom_command(
  OUTPUT ${whole_engine}
  COMMAND ${CMAKE_CXX_COMPILER} -r -nostdlib -o ${whole_engine} ${engine_objects}
  DEPENDS ${engine_objects}
  COMMAND_EXPAND_LISTS)
add_library(demitasse_library STATIC ${whole_engine})
add_library(demitasse::demitasse ALIAS demitasse_library)
string(REGEX MATCHALL "demitasse_[a-z0-9_]+" engine_layers "${engine_objects}")
add_dependencies(demitasse_library ${engine_layers})
set_target_properties(
  demitasse_library PROPERTIES OUTPUT_NAME demitasse EXPORT_NAME demitasse LINKER_LANGUAGE CXX)
target_compile_features(demitasse_library INTERFACE cxx_std_23)
target_include_directories(
  demitasse_library INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                              $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(demitasse_library INTERFACE -pthread ${CMAKE_DL_LIBS})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/demitasse)
write_basic_package_version_file(demitasseConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS demitasse_library EXPORT demitasse)
install(DIRECTORY include/demitasse TYPE INCLUDE)
install(EXPORT demitasse NAMESPACE demitasse:: FILE demitasseConfig.cmake
        DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/demitasseConfigVersion.cmake DESTINATION ${package_folder})
