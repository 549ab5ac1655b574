# A project of its own, for `make test-aarch64`: the op tests with the CPU back end, and no library built for AArch64.
cmake_minimum_required(VERSION 3.25)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
project(wayra_aarch64 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(root ${PROJECT_SOURCE_DIR}/../..)

function(sources_of result)
  list(TRANSFORM ARGN REPLACE .+ ${root}/src/\\0/*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE ${result} CONFIGURE_DEPENDS ${patterns})
  return(PROPAGATE ${result})
endfunction()

sources_of(hot backends/cpu backends/reference)
sources_of(cold base quant graph device plan ops)
set_source_files_properties(${hot} PROPERTIES COMPILE_OPTIONS -O1)

add_executable(check_ops check_ops.cpp ${hot} ${cold})
target_include_directories(check_ops PRIVATE ${root}/src ${root}/include)
target_include_directories(check_ops SYSTEM PRIVATE ${root}/.deps/env/include)
target_compile_definitions(check_ops PRIVATE NDEBUG FMT_HEADER_ONLY HWY_HEADER_ONLY HWY_COMPILE_ONLY_STATIC)
target_compile_options(check_ops PRIVATE -march=armv8.2-a+dotprod -Wno-psabi)
