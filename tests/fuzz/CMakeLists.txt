# Only the layers that read a file, or text, guide the search.
foreach(layer base serialization ir ops)
  target_compile_options(demitasse_${layer} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()

foreach(parser einsum model safetensors)
  add_executable(fuzz_${parser} ${parser}.cpp)
  target_include_directories(fuzz_${parser} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(fuzz_${parser} PRIVATE demitasse -fsanitize=fuzzer)
  target_compile_definitions(fuzz_${parser} PRIVATE DATA="${PROJECT_SOURCE_DIR}/tests/data/")
endforeach()
