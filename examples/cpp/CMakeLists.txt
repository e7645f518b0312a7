cmake_minimum_required(VERSION 4.4)
project(examples CXX)

find_package(demitasse REQUIRED)

foreach(example fashion_mnist continue_training)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE demitasse::demitasse)
endforeach()
