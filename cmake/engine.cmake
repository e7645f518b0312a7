# The engine: one object library per folder of src/, gathered in the target `demitasse`.

option(DEMITASSE_EMULATE_AVX512 "Build the AVX-512 kernels from portable code, to test them" OFF)

find_package(Threads REQUIRED)

add_library(demitasse INTERFACE)
target_include_directories(demitasse INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(demitasse INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

# A layer is a DIRECTORY of src/, by default `name`, with its SUBDIRECTORIES. Its headers are reached
# through a link to that directory alone, so a layer can include only the layers that it USES.
function(demitasse_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "DIRECTORY" "USES;SUBDIRECTORIES")
  if(NOT layer_DIRECTORY)
    set(layer_DIRECTORY ${name})
  endif()
  set(directory ${PROJECT_SOURCE_DIR}/src/${layer_DIRECTORY})
  list(TRANSFORM layer_SUBDIRECTORIES REPLACE ".+" "${directory}/\\0/*.cpp")
  file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.cpp ${layer_SUBDIRECTORIES})
  set(root ${PROJECT_BINARY_DIR}/layers/${name})
  cmake_path(GET layer_DIRECTORY PARENT_PATH parent)
  file(MAKE_DIRECTORY ${root}/${parent})
  file(CREATE_LINK ${directory} ${root}/${layer_DIRECTORY} SYMBOLIC)
  add_library(demitasse_${name} OBJECT ${sources})
  demitasse_unit_per_folder(demitasse_${name} ${sources})
  target_include_directories(demitasse_${name} PUBLIC ${root} ${PROJECT_SOURCE_DIR}/include)
  list(TRANSFORM layer_USES PREPEND demitasse_)
  target_link_libraries(demitasse_${name} PUBLIC ${layer_USES})
  # Whole objects, not an archive: ops and lowering rules register themselves as they load.
  target_sources(demitasse INTERFACE $<TARGET_OBJECTS:demitasse_${name}>)
endfunction()

set(DEMITASSE_KERNEL_OPTIONS -fno-math-errno $<$<NOT:$<BOOL:${DEMITASSE_SANITIZE}>>:-O2>)

function(demitasse_instruction_set name)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backends/cpu/kernels/isa/*.cpp)
  if(name MATCHES "avx512_vnni|neon_dot")
    # Only these multiply integers.
    list(FILTER sources INCLUDE REGEX "/(streams|tiles).cpp$")
  endif()
  add_library(demitasse_${name} OBJECT ${sources})
  # In a larger unit the compiler inlines otherwise, and these files spend little time on headers.
  set_target_properties(demitasse_${name} PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(demitasse_${name} PRIVATE demitasse_kernels)
  target_compile_options(
    demitasse_${name} PRIVATE ${DEMITASSE_KERNEL_OPTIONS} -ffp-contract=fast ${ARGN})
  target_sources(demitasse INTERFACE $<TARGET_OBJECTS:demitasse_${name}>)
endfunction()

demitasse_layer(base)
demitasse_layer(platform USES base)
demitasse_layer(ir USES platform)
demitasse_layer(ops USES ir)
demitasse_layer(autodiff USES ops)
demitasse_layer(passes USES ops)
demitasse_layer(distributed USES platform)
demitasse_layer(runtime USES distributed passes)
demitasse_layer(threading DIRECTORY backends/cpu/threading USES platform)
demitasse_layer(kernels DIRECTORY backends/cpu/kernels USES threading
                SUBDIRECTORIES attention conv gemm loops)
demitasse_layer(codegen DIRECTORY backends/cpu/codegen USES kernels SUBDIRECTORIES arm x86)
demitasse_layer(cpu DIRECTORY backends/cpu USES codegen runtime SUBDIRECTORIES lowering scheduling)
demitasse_layer(pjrt DIRECTORY backends/pjrt USES runtime)
demitasse_layer(api USES autodiff cpu pjrt)
demitasse_layer(serialization USES api)
demitasse_layer(nn USES api)
# The loop kernel chooses between its interpreter and generated code.
target_include_directories(demitasse_kernels PRIVATE ${PROJECT_BINARY_DIR}/layers/codegen)
foreach(layer kernels codegen)
  target_compile_options(demitasse_${layer} PRIVATE ${DEMITASSE_KERNEL_OPTIONS})
endforeach()

# Last and in rising order: of several builds of an inline function, the linker keeps the first.
demitasse_instruction_set(baseline)
# The loop compiler fuses only the multiply-adds that are written, and the two must agree.
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/backends/cpu/kernels/isa/vector_instructions.cpp
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # GCC's first scheduling pass moves all loads up, and then has to spill sums.
  set(neon $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  demitasse_instruction_set(neon ${neon} -DDEMITASSE_NEON=kNeon)
  demitasse_instruction_set(neon_dot ${neon} -DDEMITASSE_NEON=kNeonDot -march=armv8.2-a+dotprod)
  demitasse_instruction_set(neon_bf16 ${neon} -DDEMITASSE_NEON=kNeonBf16 -DDEMITASSE_NEON_BF16
                            -march=armv8.2-a+dotprod+bf16+i8mm)
  include(CheckSourceCompiles)
  check_source_compiles(CXX [[int main() { asm(".arch_extension sme\nsmstart"); }]] DEMITASSE_HAS_SME)
  foreach(layer platform kernels)
    target_compile_definitions(demitasse_${layer} PRIVATE $<$<BOOL:${DEMITASSE_HAS_SME}>:DEMITASSE_HAS_SME>)
  endforeach()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  demitasse_instruction_set(avx2 ${avx2})
  if(DEMITASSE_EMULATE_AVX512)
    target_compile_definitions(demitasse_platform PRIVATE DEMITASSE_EMULATE_AVX512)
    demitasse_instruction_set(avx512 -O1 -DDEMITASSE_EMULATED_ISA=kAvx512)
    demitasse_instruction_set(avx512_vnni -O1 -DDEMITASSE_EMULATED_ISA=kAvx512Vnni)
    demitasse_instruction_set(avx512_bf16 -O1 -DDEMITASSE_EMULATED_ISA=kAvx512Bf16)
  else()
    demitasse_instruction_set(avx512 ${avx512})
    demitasse_instruction_set(avx512_vnni ${avx512} -mavx512vnni)
    demitasse_instruction_set(avx512_bf16 ${avx512} -mavx512bf16 -mavx512vnni)
  endif()
endif()
