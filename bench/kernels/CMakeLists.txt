add_executable(kernel_bench kernel_bench.cpp)
target_include_directories(kernel_bench PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kernel_bench PRIVATE demitasse)
