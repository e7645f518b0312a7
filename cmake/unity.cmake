# Compiles each folder as one unit, since most of a file's time goes on headers. So a file-local name
# must be unique in its folder. -DCMAKE_UNITY_BUILD=OFF suits many small edits to one file.

option(CMAKE_UNITY_BUILD "Compile each folder as one unit" ON)

function(demitasse_unit_per_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(source ${ARGN})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${folder})
  endforeach()
endfunction()
